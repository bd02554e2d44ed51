"""Write made-up tables of card payments, a few of them odd, into a folder."""

import sys
from pathlib import Path

import numpy as np
import polars as pl


def payments(first: int, count: int, random: np.random.Generator) -> pl.DataFrame:
    items = random.poisson(2, count) + 1
    amounts = (items * random.lognormal(3, 0.3, count)).round(2)
    return pl.DataFrame(
        {
            "payment_id": [f"P{number:06}" for number in range(first, first + count)],
            "amount": amounts,
            "tax": (amounts * 0.2).round(2),
            "items": items,
            "hour": random.normal(14, 3, count).clip(6, 23).round(1),
            "km_from_home": random.gamma(2, 4, count).round(1),
            "channel": random.choice(["shop", "online", "phone"], count, p=[0.6, 0.3, 0.1]),
        }
    )


def cards(first_day: int, days: int, random: np.random.Generator) -> pl.DataFrame:
    """A firm's card payments, 200 a day. Each vendor has its own prices."""
    prices = {"COFFEE": 5, "TAXI": 25, "BOOKS": 40, "FUEL": 70, "HOTEL": 160, "AIRLINE": 450}
    vendors = random.choice(list(prices), 200 * days)
    return pl.DataFrame(
        {
            "date": np.datetime64("2026-01-01") + (first_day + np.arange(200 * days) // 200).astype("timedelta64[D]"),
            "vendor": vendors,
            "amount": (np.array([prices[name] for name in vendors]) * random.lognormal(0, 0.25, 200 * days)).round(2),
            "km": random.gamma(2, 4, 200 * days).round(1),
        }
    )


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    history, today = payments(1, 200_000, random), payments(200_001, 8, random)
    history[1041, "amount"], history[1041, "tax"] = 9400.0, 1880.0
    history[120_400, "tax"] = 4.6  # an ordinary tax, but not on this amount
    history[77_310, "km_from_home"] = 2150.0
    history[150_206, "channel"] = "fax"
    today[2, "amount"], today[2, "tax"] = 1200.0, 240.0
    spent, spent_today = cards(0, 90, random), cards(90, 1, random)
    for table, row in ((spent, 17_000), (spent, 17_100), (spent_today, 40)):
        table[row, "vendor"], table[row, "amount"] = "COFFEE", 150.0
    folder.mkdir(parents=True, exist_ok=True)
    history.write_csv(folder / "payments.csv")
    today.write_csv(folder / "today.csv")
    spent.write_csv(folder / "cards.csv")
    spent_today.write_csv(folder / "cards-today.csv")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
