"""A made-up table of a shop's orders, with every kind of column that a warehouse exports."""

import numpy as np
import pandas as pd

WORDS = np.array(["box", "late", "fragile", "gift", "door", "call", "bulk", "blue", "exchange"])
DAYS = 90


def make_orders(n_rows=3000, n_merchants=300, seed=0):
    """Oldest first. A return depends on the merchant, hour, depot, note and the account's age."""
    rng = np.random.default_rng(seed)
    seconds = np.sort(rng.integers(0, DAYS * 86_400, n_rows))
    placed = pd.Timestamp("2025-03-01") + pd.to_timedelta(seconds, unit="s")
    # Every merchant has an order, and some have very many.
    popular = (n_merchants * rng.random(n_rows) ** 3).astype(int)
    merchant = np.where(np.arange(n_rows) < n_merchants, np.arange(n_rows), popular)
    merchant = rng.permutation(merchant)
    age = np.exp(rng.uniform(0, 7, n_rows)).round()
    words = pd.DataFrame(WORDS[rng.integers(0, len(WORDS), (n_rows, 4))])
    table = pd.DataFrame(
        {
            "order_id": 5000 + np.arange(n_rows),
            "placed_at": placed,
            "joined": placed.normalize() - pd.to_timedelta(age, unit="D"),
            "merchant": "shop-" + pd.Series(merchant).astype("str"),
            "depot": rng.choice([110, 245, 371, 580, 626, 904], n_rows),
            "region": rng.choice(["EU", "NA", "APAC"], n_rows),
            "total": rng.gamma(2, 40, n_rows).round(2),
            "note": words[0].str.cat(words.iloc[:, 1:], sep=" "),
        }
    )
    risk = (
        2 * rng.normal(size=n_merchants)[merchant]
        + 3 * (placed.hour >= 17)
        + 3 * table["depot"].isin([245, 626])
        + 3 * (words == "exchange").any(axis=1)
        + (age < 10)
    )
    return table.assign(returned=(risk + rng.logistic(size=n_rows) > 4).astype(int))
