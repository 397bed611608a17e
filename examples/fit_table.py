"""Fits a dose-response curve to a pandas table, by a Newton method with exact derivatives."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit

import nnc

TRUTH = {"floor": 0.1, "height": 2.0, "log_midpoint": 1.2, "slope": 1.5}


def response(theta, dose):
    """The four-parameter logistic curve. It is plain NumPy, for arrays and symbols alike."""
    floor, height, log_midpoint, slope = theta
    return floor + height * expit(slope * (np.log(dose) - log_midpoint))


def measurements() -> pd.DataFrame:
    """Synthetic data, with a known error for each point."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"dose": np.geomspace(0.05, 200, 500)})
    table["error"] = random.uniform(0.01, 0.05, len(table))
    table["response"] = random.normal(response(TRUTH.values(), table["dose"]), table["error"])
    return table


def main() -> None:
    """Print each parameter, and its standard error from the Hessian."""
    table = measurements()

    def loss(theta):
        residual = (response(theta, table["dose"]) - table["response"]) / table["error"]
        return 0.5 * np.sum(residual**2)

    @nnc.jit
    def hessian_times(theta, direction):
        return nnc.jvp(nnc.grad(loss), (theta,), (direction,))[1]

    fit = minimize(
        nnc.jit(nnc.value_and_grad(loss)),
        x0=[0.0, 1.0, 0.0, 1.0],
        jac=True,
        hessp=hessian_times,
        method="trust-ncg",
    )
    print(f"{fit.message} ({fit.nit} steps)")
    covariance = np.linalg.inv([hessian_times(fit.x, row) for row in np.eye(len(TRUTH))])
    for name, value, error in zip(TRUTH, fit.x, np.sqrt(np.diag(covariance)), strict=True):
        print(f"{name} = {value:.4f}  # standard error {error:.4f}")


if __name__ == "__main__":
    main()
