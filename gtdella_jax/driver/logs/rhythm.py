"""What the user has said of time: the step between rows, and a half-life in place of γ."""

import math
import re
from typing import Any, NamedTuple

from gtdella_jax.driver.logs.pace import Pace
from gtdella_jax.driver.logs.times import Duration, duration
from gtdella_jax.errors import SettingError

ANY_STEP = "any"


class Rhythm(NamedTuple):
    """`step` is infinite if every wait is one, and None if the rows are to show it."""

    step: float | None = None
    half_life: Duration | None = None

    @classmethod
    def of(cls, step: Any, half_life: Any, has_gamma: bool) -> "Rhythm":
        """From the keywords of those names."""
        if re.fullmatch(r"[\d. ]+[mM]", str(half_life)):
            raise SettingError(f"the half-life {half_life!r} could be in min or in mo; say which")
        life = duration("the half-life", half_life)
        if has_gamma and life:
            raise SettingError("give either gamma or a half-life, and not both")
        if isinstance(step, str) and step.lower() == ANY_STEP:
            return cls(math.inf, life)
        return cls((found := duration("step", step)) and found.size, life)

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords that give it again, as plain data."""
        step = ANY_STEP if self.step == math.inf else self.step
        found = {"step": step, "half_life": self.half_life and self.half_life.setting}
        return {name: value for name, value in found.items() if value}

    def gamma(self, given: Any, timed: bool) -> Any:
        """The discount of one step. With times and a half-life, the waits replace it later."""
        if not self.half_life:
            return given
        if self.half_life.has_unit and not timed:
            raise SettingError(
                "a half-life with a unit needs the rows' times; name the time column, or give the "
                "half-life as a number of rows"
            )
        return 0.5 ** (1 / self.half_life.size)

    def require_units(self, dated: bool) -> None:
        """Refuse a half-life that cannot be set against the times."""
        if self.half_life and self.half_life.has_unit != dated:
            raise SettingError(
                "the times are dates, so give the half-life with a unit, such as '12h' or '30d'"
                if dated
                else "the times are not dates, so give the half-life as a plain number in their "
                "own units, which for durations are seconds"
            )

    def judged(self, pace: Pace, usual: float) -> Pace:
        """`Pace.judged`, unless the user has said that there is no step."""
        if self.step == math.inf:
            return pace._replace(regular=False)
        return pace.judged(usual, bool(self.half_life))
