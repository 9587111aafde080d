"""The shared network and its training step in eager PyTorch."""

from typing import Any

import torch
from torch.nn import functional

MATRICES = ("first", "second", "head")


class Trainer:
    """The same weights, loss and optimiser as ours, for a network whose rows fade."""

    def __init__(self, weights: dict[str, Any]) -> None:
        self.weights = {name: torch.tensor(x, requires_grad=True) for name, x in weights.items()}
        groups = [
            {
                "params": [x for name, x in self.weights.items() if (name in MATRICES) == decays],
                "weight_decay": 0.1 * decays,
            }
            for decays in (True, False)
        ]
        self.optimizer = torch.optim.AdamW(groups, 5e-3, (0.9, 0.99), fused=True)
        self.average = [x.detach().clone() for x in self.weights.values()]

    def step(self, batch: Any) -> float:
        """Descend once, and return the loss before it."""
        self.optimizer.zero_grad()
        (loss := self._loss(batch)).backward()
        torch.nn.utils.clip_grad_norm_(self.weights.values(), 1.0, foreach=True)
        self.optimizer.step()
        for mean, weight in zip(self.average, self.weights.values(), strict=True):
            mean.lerp_(weight.detach(), 0.02)
        return loss.item()

    def _outputs(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        w = self.weights
        squashed, loudness, gains = (
            inputs.arcsinh(),
            (5 * w["loudness"]).exp().ravel(),
            (5 * w["gains"]).exp(),
        )
        phases = (squashed[..., None] * w["frequencies"]).flatten(-2)
        x = torch.cat([squashed, loudness * phases.sin(), loudness * phases.cos()], -1)
        for layer in (w["first"], w["second"]):
            x = functional.silu(functional.linear(x, layer[:-1].T, layer[-1]))
        out = functional.linear(
            torch.cat([x, squashed, inputs], -1), w["head"][:-1].T, w["head"][-1]
        )
        value, spread, rest = out.split([1, 1, 30], -1)
        return torch.cat([gains[0] * value, gains[1].expand_as(value), rest], -1), spread[..., 0]

    def _loss(self, batch: Any) -> torch.Tensor:
        w, (inputs, reward, discount, _, weight) = self.weights, batch.blocks
        both, real, eye = self._outputs(inputs)[0], weight > 0, torch.eye(32)
        phi, lag = both[:, :-1], (torch.arange(32)[:, None] - torch.arange(32)).clamp(0)
        # The traces as one product, which suits PyTorch far better than a loop does.
        passed = (
            functional.pad((discount * real).clamp(1e-30).log()[:, :-1], (1, 0)).double().cumsum(1)
        )
        kept = (passed[:, :, None] - passed[:, None]).clamp(max=0).exp().float().tril()
        traces = (kept * (5 * w["trace_decay"]).sigmoid() ** lag) @ phi
        fading = (-batch.ages[..., None] * (5 * w["rates"]).exp()).exp() @ (
            5 * w["shares"]
        ).softmax(0)
        say, terms = (
            (weight * fading)[..., None],
            torch.cat([phi - discount[..., None] * both[:, 1:], reward[..., None]], -1),
        )
        equations, gram = (
            torch.tensordot(batch.owners, (say * x).mT @ y, 1)
            for x, y in ((traces, terms), (phi, phi))
        )
        mean = eye[0] / (5 * w["gains"][0]).exp()
        a, b = equations[..., :-1], equations[..., -1]
        effects = torch.cat([a, (b - a @ mean)[..., None]], -1)
        effects = torch.linalg.solve_triangular(
            torch.linalg.cholesky(gram + eye), effects, upper=False
        )
        normal = effects[..., :-1].mT @ effects
        codes = torch.cholesky_solve(
            normal[..., -1:], torch.linalg.cholesky(normal[..., :-1] + eye)
        )
        asked, spread = self._outputs(batch.queries)
        squares = ((asked @ (mean[:, None] + codes))[..., 0] - batch.returns) ** 2 + 1e-3
        errors = (batch.counted * squares).sum(1) / batch.counted.sum(1).clamp(1) + 1e-3
        surprise = batch.counted * (squares.detach() * (-spread).exp() + spread)
        return ((batch.counted.mean(1) * errors.log()).mean() + 0.1 * surprise.mean()) / 2
