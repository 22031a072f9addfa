"""This project's own ops and epilogues. Commands run this file only when given --project."""

import numpy as np

from kerndex.extend import Epilogue

# To use it, uncomment the last entry of instances/gemm.yaml.
EPILOGUES = (
    Epilogue(
        "gate",
        ds=1,
        device="return alpha * x * sigmoid(ds[0]);",
        reference=lambda x, ds, alpha, beta: alpha * x / (1 + np.exp(-ds[0])),
    ),
)

# Your ops, such as (GramOp(),). Each is a kerndex.extend.SimpleOp, with its kernel in templates/.
OPS = ()
