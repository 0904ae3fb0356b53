"""The exact Hausdorff KL and the probability bounds of one ellipsoid, by SciPy."""

import numpy as np
from jaxtyping import Float
from scipy import optimize

Vector = Float[np.ndarray, " classes"]

_BALL = {"type": "ineq", "fun": lambda u: 1 - u @ u, "jac": lambda u: -2 * u}


def hausdorff_kl(mu: Vector, sigma: Vector) -> float:
    """By the root of the secular equation, which is far quicker than a general optimiser."""
    gap, pull = sigma.max() ** 2 - sigma**2, sigma * mu

    def excess(t: float) -> float:
        u = pull / (t + gap)
        return float(u @ u - 1)

    bracket = 0.999 * abs(pull[sigma.argmax()]), 1.001 * np.linalg.norm(pull)
    far = mu + sigma * pull / (optimize.brentq(excess, *bracket, rtol=1e-7) + gap)
    return float((far @ far + sigma @ sigma - len(mu) - 2 * np.log(sigma).sum()) / 2)


def probability_bounds(mu: Vector, sigma: Vector) -> Float[np.ndarray, "2 classes"]:
    """By SLSQP with exact gradients. The lower bound has local optima, so it has several starts."""
    axes = np.eye(len(mu))

    def extreme(k: int, sign: float, start: Vector) -> float:
        def cost(u: Vector) -> tuple[float, Vector]:
            z = mu + sigma * u
            rivals = np.exp(z - z[k]) * (1 - axes[k])
            return sign * np.log(rivals.sum()), sign * sigma * (rivals / rivals.sum() - axes[k])

        found = optimize.minimize(
            cost, start, jac=True, method="SLSQP", constraints=_BALL, tol=1e-7
        )
        return float(1 / (1 + np.exp(sign * found.fun)))

    classes = range(len(mu))
    lower = [
        min(extreme(k, -1, (axes[j] - axes[k]) / 2) for j in classes if j != k) for k in classes
    ]
    return np.array([lower, [extreme(k, 1, axes[k] / 2) for k in classes]])
