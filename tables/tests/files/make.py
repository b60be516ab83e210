"""Writes the files in this folder, with openpyxl, xlwt, odfpy and pyarrow."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import xlwt
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import Table, TableCell, TableRow
from odf.text import P

HEADER = ["Gemessen", "sensor", "zip", "heat"]
ROWS = [
    [datetime(2024, 1, 31, 13, 5), "boiler", "01067", 0.1 + 0.2],
    [datetime(2024, 2, 1), 'pump; "new"', "20144", 7],
]


def xlsx() -> None:
    book = openpyxl.Workbook()
    book.active.title = "Cover"
    book.active.append(["Readings of January"])
    sheet = book.create_sheet("Readings")
    for row in [["Plant 1"], [], HEADER, *ROWS, ["Total", None, None, 7.3]]:
        sheet.append(row)
    book.save("readings.xlsx")
    sheet = book.create_sheet("Door log")
    for row in [["Datum", "Uhrzeit", "open"], [date(2024, 1, 31), time(13, 5), True]]:
        sheet.append(row)
    book.save("two-tables.xlsx")
    book = openpyxl.Workbook()
    for row in [["time", "v"], [date(2024, 1, 1), 1.234], [date(2024, 1, 2), "2,5"]]:
        book.active.append(row)
    book.save("number-and-text.xlsx")


def xls() -> None:
    book = xlwt.Workbook()
    sheet = book.add_sheet("Readings")
    of_times = xlwt.easyxf(num_format_str="DD.MM.YYYY hh:mm")
    for number, row in enumerate([HEADER, *ROWS]):
        for column, value in enumerate(row):
            sheet.write(number, column, value, of_times if isinstance(value, datetime) else xlwt.Style.default_style)
    book.save("readings.xls")


def ods(name: str, repeats: int) -> None:
    book, table = OpenDocumentSpreadsheet(), Table(name="Readings")
    for values in [HEADER, *ROWS]:
        row = TableRow(numberrowsrepeated=repeats)
        for value in values:
            if isinstance(value, datetime):
                cell = TableCell(valuetype="date", datevalue=value.isoformat())
            elif isinstance(value, str):
                cell = TableCell(valuetype="string", numbercolumnsrepeated=repeats)
            else:
                cell = TableCell(valuetype="float", value=value)
            cell.addElement(P(text=str(value)))
            row.addElement(cell)
        table.addElement(row)
    book.spreadsheet.addElement(table)
    book.save(name)


def parquet() -> None:
    times = [row[0] for row in ROWS]
    columns = {
        "measured": pa.array(times, pa.timestamp("ns")),
        "sensor": ["boiler", None],
        "price": [Decimal("0.50"), Decimal("-12.25")],
        "heat": [0.3, float("nan")],
        "levels": [[40, 40], []],
        "place": [{"since": datetime(2020, 1, 1, tzinfo=UTC), "floor": 2}, None],
    }
    pq.write_table(pa.table(columns), "readings.parquet", compression="zstd")


xlsx()
xls()
ods("readings.ods", 1)
ods("repeated.ods", 4000)
parquet()
