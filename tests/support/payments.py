"""Generated payments, whose labels arrive after a delay that depends on the class."""

import numpy as np
import pandas as pd
from scipy.special import expit


def make_payments(day_count=60, rows_per_day=50, seed=0):
    """Oldest first. A tenth are fraud, labeled after 3 days; the others are labeled after 14."""
    rng, n_rows = np.random.default_rng(seed), day_count * rows_per_day
    seconds = np.sort(rng.choice(day_count * 86_400, n_rows, replace=False))
    table = pd.DataFrame(
        {
            "payment_id": [f"P{row}" for row in range(n_rows)],
            "paid_at": pd.Timestamp("2026-01-01") + pd.to_timedelta(seconds, unit="s"),
            "amount": rng.lognormal(3, 0.5, n_rows).round(2),
            "risk": rng.normal(size=n_rows).round(3),
            "channel": rng.choice(["web", "shop", "phone"], n_rows),
        }
    )
    is_fraud = rng.random(n_rows) < expit(1.5 * table["risk"] + (table["channel"] == "web") - 3.4)
    return table.assign(
        closed_at=table["paid_at"] + pd.to_timedelta(np.where(is_fraud, 3, 14), unit="D"),
        label=np.where(is_fraud, "fraud", "valid"),
    )
