"""For each type of column, values that must come back as they went in."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

COLUMNS = {
    "smallint": [-32768, 0, 32767],
    "integer": [-(2**31), 2**31 - 1],
    "bigint": [-(2**63), 2**63 - 1],
    "numeric(38, 0)": [Decimal("9" * 38), Decimal("-1E+4"), Decimal(0)],
    "numeric(38, 37)": [Decimal("-9." + "9" * 37), Decimal("1E-37")],
    "numeric(12, 5)": [Decimal("10000.00010"), Decimal("-0.5"), Decimal("1234567.12345")],
    "real": [1.5, float("-inf")],
    "double precision": [0.1 + 0.2, 1.7976931348623157e308, 5e-324, float("inf")],
    "boolean": [True, False],
    "char(3)": ["abc", "a  "],
    "varchar(100)": ["", "it's", "back\\slash\\", "\\N", "two\r\nlines\t", "żółw 🐢", "$1 %s :x -- /*"],
    "date": [date(1, 1, 1), date(1999, 12, 31), date(9999, 12, 31)],
    "time": [time(0), time(23, 59, 59, 999999)],
    "timetz": [time(1, 2, 3, 500000, UTC)],
    "timestamp": [datetime(1969, 12, 31, 23, 59, 59, 1), datetime(2031, 5, 9, 12, 30)],
    "timestamptz": [datetime.fromisoformat("2031-05-09 01:02:03.000004-07:00")],
}
