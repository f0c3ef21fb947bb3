"""Write trial.csv: 18 made-up subjects, with two oral doses each and saturable elimination."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp

KA, VOLUME, SIGMA = 1.2, 35.0, 0.1
OMEGAS = {"ka": 0.4, "volume": 0.2, "speed": 0.25}
TIMES = ([0.5, 1, 2, 4, 8, 12], [14, 18, 24, 36])  # after each dose
INTERVAL = 12


def elimination(conc: float) -> float:
    """Michaelis and Menten's, per hour."""
    return 1.2 / (6 + conc)


def subject(rng: np.random.Generator, label: int, dose: int) -> Iterator[str]:
    weight = round(rng.normal(70, 12))
    typical = [KA, VOLUME * weight / 70, 1]
    ka, volume, speed = typical * np.exp(rng.normal(0, list(OMEGAS.values())))

    def rates(_: float, y: np.ndarray) -> list[float]:
        return [-ka * y[0], ka * y[0] / volume - speed * elimination(y[1]) * y[1]]

    y = np.zeros(2)
    for start, times in zip((0, INTERVAL), TIMES, strict=True):
        yield f"{label},{start},{dose},.,1,{weight}"
        span = (start, times[-1])
        path = solve_ivp(rates, span, [y[0] + dose, y[1]], t_eval=times, rtol=1e-9, atol=1e-12).y
        for time, conc in zip(times, path[1], strict=True):
            yield f"{label},{time},.,{conc * np.exp(rng.normal(0, SIGMA)):.3g},0,{weight}"
        y = path[:, -1]


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    rows = [x for i in range(18) for x in subject(rng, i + 1, (100, 250, 500)[i % 3])]
    text = "\n".join(["ID,TIME,AMT,DV,EVID,WEIGHT", *rows, ""])
    Path(__file__).with_name("trial.csv").write_text(text, encoding="utf-8")
