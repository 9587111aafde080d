"""The shared network and its training step in eager PyTorch."""

from typing import Any

import torch
from torch.nn import functional

from gtdella_jax.core.network.weights import MATRICES
from gtdella_jax.core.network.windows import OWNERS, WINDOW

_OWNERS, _WINDOW = torch.tensor(OWNERS), torch.tensor(WINDOW)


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
        left, right = (inputs[..., i] for i in torch.triu_indices(*[inputs.shape[-1]] * 2))
        x = torch.cat([x, squashed, inputs, 0.5 * left * right], -1)
        out = functional.linear(x, w["head"][:-1].T, w["head"][-1])
        value, spread, rest = out.split([1, 1, 30], -1)
        return torch.cat(
            [gains[0] * value, gains[1].expand_as(value), gains[2] * rest], -1
        ), spread[..., 0]

    def _loss(self, batch: Any) -> torch.Tensor:
        w, (inputs, reward, discount, _, weight, ages) = self.weights, batch.blocks
        (both, spreads), real, eye = self._outputs(inputs), weight > 0, torch.eye(32)
        phi, lag = both[:, :-1], (torch.arange(32)[:, None] - torch.arange(32)).clamp(0)
        # The traces as one product, which suits PyTorch far better than a loop does.
        passed = (
            functional.pad((discount * real).clamp(1e-30).log()[:, :-1], (1, 0)).double().cumsum(1)
        )
        kept = (passed[:, :, None] - passed[:, None]).clamp(max=0).exp().float().tril()
        traces = (kept * (5 * w["trace_decay"]).sigmoid() ** lag) @ phi
        fading = (-ages[..., None] * (5 * w["rates"]).exp()).exp() @ (5 * w["shares"]).softmax(0)
        say, terms = (
            (weight * fading)[..., None],
            torch.cat([phi - discount[..., None] * both[:, 1:], reward[..., None]], -1),
        )
        equations, gram = (
            torch.tensordot(_OWNERS, (say * x).mT @ y, 1) for x, y in ((traces, terms), (phi, phi))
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
        thetas, (usual_error, usual_rows) = mean + codes[..., 0], (5 * w["usual"]).exp()
        errors = ((terms[..., :-1] @ thetas[_WINDOW, :, None])[..., 0] - terms[..., -1]).detach()
        errors = errors**2 * (-spreads[:, :-1]).exp() / usual_error
        total, rows = (_OWNERS @ (say[..., 0].detach() * x).sum(1) for x in (errors, 1))
        asked, spread = self._outputs(batch.queries)
        spread = spread + ((total + 8 + usual_rows) / (rows + 8 + usual_rows)).log()[:, None]
        squares = ((asked @ thetas[..., None])[..., 0] - batch.returns) ** 2 + 1e-3
        say = (batch.counted * (-0.25 * spread).exp()).detach()
        say = say / (say * spread.detach().exp()).mean()
        surprise = batch.counted * (squares.detach() * (-spread).exp() + spread)
        return ((say * squares).mean() + 0.1 * surprise.mean()) / 2
