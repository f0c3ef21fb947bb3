"""Student's t distribution."""

from typing import Any

from udeuq.model.families.base import POSITIVE, REAL, Family, Standardised, diagonal, reweighted
from udeuq.model.families.beta import betainc
from udeuq.model.families.lazy import jax_stats, jnp, special, stats


class StudentT(Family):
    arguments = {"df": POSITIVE, "mean": REAL, "scale": POSITIVE}
    noise = ("df", "scale")

    def log_density(self, y: Any, df: Any, mean: Any, scale: Any) -> Any:
        return jnp.where(scale > 0, jax_stats.t.logpdf(y, df, mean, scale), jnp.nan)

    def curvature(self, y: Any, df: Any, mean: Any, scale: Any) -> list[list[Any]]:
        tails = 3.5 / (df**2 * (df + 1) * (df + 3.5))  # within a fifth of the information
        return diagonal(tails, *reweighted(lambda z: self.log_density(z, df, 0, 1), y, mean, scale))

    def tail(self, above: Any, y: Any, df: Any, mean: Any, scale: Any) -> Any:
        z = jnp.where(above, mean - y, y - mean) / scale
        tail = betainc()(df / 2, jnp.full(z.shape, 0.5), df / (df + z**2)) / 2
        return jnp.where(z < 0, tail, 1 - tail)

    def scipy(self, *args: Any) -> tuple[Any, ...]:
        return stats.t, *args

    def standardised(self, df: Any, mean: Any, scale: Any) -> Standardised | None:
        return Standardised(lambda q, df: special.stdtrit(df, q), (df,), mean, scale)

    def centre(self, df: Any, mean: Any, scale: Any) -> Any:
        return mean

    def recentred(self, centre: Any, df: Any, mean: Any, scale: Any) -> list[Any]:
        return [df, centre, scale]


FAMILY = StudentT()
