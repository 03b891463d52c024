"""Send a filled label file through LibreOffice Calc, to xlsx and back to CSV: python make.py"""

import subprocess
import sys

import numpy as np
import pandas as pd


def make():
    rng, rows = np.random.default_rng(0), np.arange(60)
    table = pd.DataFrame(
        {
            "code": [f"{row:04}" for row in rows],
            "remark": rng.choice(["It\N{RIGHT SINGLE QUOTATION MARK}s fine", "café", "Größe"], 60),
            "day": (pd.Timestamp("2024-01-05") + pd.to_timedelta(3 * rows, "D")).astype(str),
            "month": rng.choice(["2024-02", "2024-03", "2023-11"], 60),
            "ages": rng.choice(["3-5", "6-10", "11-12", "1/2"], 60),
            "lap": rng.choice(["25:10", "9:05", "31:59"], 60),
            "share": [f"{share}%" for share in rng.integers(1, 99, 60)],
            "size": rng.normal(size=60),
            "card": [str(4_000_000_000_000_007 + 1000 * row) for row in rows],
        }
    )
    table.to_csv("table.csv", index=False)
    draw = "suggest table.csv --target y --count 20 --random --categorical ages --out typed.csv"
    subprocess.run([sys.executable, "-m", "jaxpretrain", *draw.split(), "--force"], check=True)
    typed = pd.read_csv("typed.csv", dtype=str)
    typed["y"] = "étiquette " + typed["code"]
    typed.to_csv("typed.csv", index=False, encoding="utf-8-sig")
    # UTF-8, American, and with dates, times and percentages detected, as Excel does.
    opening = "--infilter=CSV:44,34,76,1,,1033,false,true"
    saving = "csv:Text - txt - csv (StarCalc):44,34,76,1,,1033,false,true,true"
    for words in (
        [opening, "--convert-to", "xlsx", "typed.csv"],
        ["--convert-to", saving, "typed.xlsx"],
    ):
        subprocess.run(["soffice", "--headless", *words], check=True)


if __name__ == "__main__":
    make()
