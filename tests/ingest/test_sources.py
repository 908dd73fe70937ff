"""Files as people save them give the cells of the clean file, or a message."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from personas.config import CsvSettings
from personas.engine.scratch import Scratch
from personas.errors import InputError, OutputError
from personas.ingest import text_files
from personas.ingest.csv_layout import read_layout
from personas.ingest.sources import open_source
from personas.spark.engine import SparkEngine

HEADER = ["id", "note", "rate"]
ROWS = [["007", 'say "hi", twice', "1.5"], ["8", "two\nlines", "2.5"], ["9", "café", "3.5"]]


def written(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return buffer.getvalue()


CLEAN = written([HEADER, *ROWS])
HEAD, BODY = written([HEADER]), written(ROWS)


@pytest.fixture
def read(scratch, tmp_path):
    def read_files(contents, location="", **settings):
        for name, content in contents.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return open_source(str(tmp_path / location), CsvSettings(**settings), scratch)

    return read_files


def cells(source):
    return sorted(list(row.values())[:3] for row in cells_of(source))


@pytest.mark.parametrize(
    ("content", "notes"),
    [
        pytest.param(written([HEADER, *ROWS], lineterminator="\r\n"), 0, id="crlf"),
        pytest.param(written([HEADER, *ROWS], delimiter=";"), 0, id="semicolons"),
        pytest.param(written([HEADER, *ROWS], delimiter="\t"), 0, id="tabs"),
        pytest.param("\ufeff" + written([HEADER, *ROWS], quoting=csv.QUOTE_ALL), 0, id="bom"),
        pytest.param(f"\n{HEAD}\n   \n,-,-\n{BODY},,\n\n", 0, id="empty rows"),
        pytest.param(HEAD + written([[*row, ""] for row in ROWS]), 0, id="rows end open"),
        pytest.param(f"{HEAD}(no.),,(per cent)\n{BODY}", 1, id="units"),
        pytest.param(f"{HEAD}-,,%\n{BODY}", 1, id="one unit"),
        pytest.param(f"Loans,,\nExported:,today,\n{CLEAN}Total,,7.5\n", 3, id="spreadsheet"),
        pytest.param(
            f"Notes offered by Prospectus (see the site)\n{HEAD}{written(ROWS[:1])}\n\n"
            f"Loans that do not meet the credit policy\n{written(ROWS[1:])}\n"
            "Total amount funded in policy code 1: 460296150\n",
            3,
            id="lending club",
        ),
    ],
)
def test_ordinary_files(read, content, notes):
    source = read({"a.csv": content})
    assert (source.names, cells(source)) == (HEADER, ROWS)
    assert source.skipped == ({"note": notes} if notes else {})


def test_a_folder_of_differing_files_and_a_glob(read):
    reordered = written([row[::-1] for row in [["ID", "Note", "Rate"], *ROWS[1:]]], delimiter=";")
    contents = {
        "a [1].csv": written([HEADER, ROWS[0]]),
        "b.csv.gz": gzip.compress(reordered.encode()),
        "_SUCCESS": "",
        "part-2.csv": "",
    }
    assert cells(read(contents)) == ROWS
    assert cells(read({}, "b*.gz")) == [row[::-1] for row in ROWS[1:]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "mac_roman", "cp850"])
def test_another_encoding_needs_its_setting(read, encoding):
    with pytest.raises(InputError, match=r"csv\.encoding"):
        read({"a.csv": CLEAN.encode(encoding)})
    assert cells(read({}, encoding=encoding)) == ROWS


def test_a_foreign_byte_far_down_is_not_replaced_in_silence(read):
    with pytest.raises(InputError, match=r"csv\.encoding"):
        read({"a.csv": (HEAD + f"1,{'x' * 500},1\n" * 1_000 + BODY).encode("cp1252")})


def test_broken_lines_are_kept_and_too_many_stop_the_run(read):
    content = CLEAN + "1,short\n2,too,many,cells\n"
    with pytest.raises(InputError, match=r"2 of 5 lines.*csv\.max_broken_share"):
        read({"a.csv": content})
    source = read({}, max_broken_share=0.5)
    assert cells(source) == ROWS
    assert sorted(row["text"] for row in source.set_aside.collect().to_pylist()) == [
        "1,short",
        "2,too,many,cells",
    ]


def test_no_character_in_a_cell_can_shift_the_others(read):
    source = read({"a.csv": f"{HEAD}1,a\x1fb\x00c,1\n2,a\uffffb,2\n"})
    assert cells(source) == [["1", "a\x1fb\x00c", "1"]]
    assert source.skipped == {"broken": 1}


@pytest.mark.parametrize("line", ['1,"open,1\n', '1,a,"1\n'])
def test_an_unclosed_quote_cannot_swallow_rows(read, line):
    with pytest.raises(InputError, match="do not fit"):
        read({"a.csv": HEAD + "2,b,2\n" * 5 + line + "3,c,3\n" * 20})


def test_two_stray_quotes_cannot_swallow_the_rows_between_them(read):
    with pytest.raises(InputError, match="do not fit"):
        read({"a.csv": HEAD + '1,"open,1\n' + "3,c,3\n" * 20 + '2,shut",2\n' + "2,b,2\n" * 5})


def test_a_cell_that_lists_amounts_is_not_taken_for_swallowed_rows(read):
    question = ["1", "How much?\nA. $1,500,000\nB. $2,455,335\nC. $4,500,000\nD. None", "2"]
    source = read({"a.csv": written([HEADER, *ROWS, question])})
    assert (question in cells(source), source.skipped) == (True, {})


def test_a_title_does_not_take_rows_that_start_like_it(read):
    source = read({"a.csv": "Spain\nland,a,b\nSpain,1,2\nSpain,2,3\n"})
    assert (len(cells(source)), source.skipped) == (2, {"note": 1})


def test_rows_with_another_separator_do_not_pass_for_headings(read):
    with pytest.raises(InputError, match="40 of 140 lines"):
        read({"a.csv": HEAD + "1,a,1\n" * 100 + "2;b;2\n" * 40})


def test_files_of_another_table_are_refused(read):
    with pytest.raises(InputError, match=r"b\.csv has other columns"):
        read({"a.csv": CLEAN, "b.csv": "x,y,z\n1,2,3\n"})


def test_a_cut_off_archive_is_refused(spark, read):
    whole = gzip.compress((HEAD + f"1,{'x' * 500},1\n" * 3_000).encode())
    with pytest.raises(InputError, match="cannot be read"):
        read({"a.csv.gz": whole[:-200]})


def test_parquet_as_pandas_writes_it(spark, read):
    noon = pd.to_datetime(["2020-02-03 12:00"], utc=True)
    source = read({"a.parquet": pd.DataFrame({"t": noon, "x": [1], "X": [2]}).to_parquet()})
    assert source.names == ["t", "x", "X"]
    assert list(source.rows.collect().to_pylist()[0].values()) == [noon[0], 1, 2]
    assert spark.conf.get("spark.sql.caseSensitive") == "false"


def test_total_as_a_value_is_data(read):
    assert len(cells(read({"a.csv": "brand,a,b\nTotal,1,2\nShell,2,3\nTotal,3,4\nBP,4,5\n"}))) == 4


def test_a_name_that_starts_with_total_is_data(read):
    assert len(cells(read({"a.csv": "film,a,b\nAlien,1,2\nTotal Recall,2,3\n"}))) == 2


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (" 7 ,\t a b ,1 ", ["7", "a b", "1"]),
        ('" 7"," a, b ",1', [" 7", " a, b ", "1"]),
        ('7,  "a, b" , "1"', ["7", "a, b", "1"]),
        ('7,"a, ""b"" , ",1', ["7", 'a, "b" , ', "1"]),
        ('7,5" nail or 6" nail,1', ["7", '5" nail or 6" nail', "1"]),
    ],
)
@pytest.mark.parametrize("separator", [",", "\N{SECTION SIGN}"])
def test_only_spaces_inside_quotes_belong_to_a_cell(read, line, expected, separator):
    source = read({"a.csv": f"{HEAD}{line}\n".replace(",", separator)}, separator=separator)
    assert cells(source) == [[cell.replace(",", separator) for cell in expected]]


def test_an_oversized_cell_is_refused(read):
    with pytest.raises(InputError, match="limit of 1,000,000 characters"):
        read({"a.csv": f"{CLEAN}1,{'x' * 1_000_001},1\n"})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xlsx", "PK", "not CSV, Parquet or Delta"),
        ("a.csv", "1.5,2\n3.5,4\n", "csv.header=false"),
    ],
)
def test_other_files_are_refused(read, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read({name: content})


@given(
    header=st.lists(
        st.from_regex(r"[a-z][a-z ,;.]{0,5}[a-z]", fullmatch=True),
        min_size=3,
        max_size=6,
        unique=True,
    ),
    separator=st.sampled_from(",;\t|"),
    title=st.sampled_from(["", "Monthly report\n\n", "Sales, north\n"]),
    decimal=st.sampled_from(".,"),
)
def test_the_header_and_separator_are_found(tmp_path_factory, header, separator, title, decimal):
    rows = [[f"{row}{decimal}{at}" for at in range(len(header))] for row in range(4)]
    path = tmp_path_factory.mktemp("layout") / "a.csv"
    path.write_text(title + written([header, *rows], delimiter=separator))
    layout = read_layout(str(path), CsvSettings())
    assert (layout.separator, list(layout.header)) == (separator, header)


def layout_of(tmp_path, content, **settings):
    (tmp_path / "a.csv").write_text(content)
    return read_layout(str(tmp_path / "a.csv"), CsvSettings(**settings))


@pytest.mark.parametrize(
    "content",
    [
        "39,State-gov,Bachelors,<=50K\n50,Private,Masters,>50K\n",
        "vhigh,low,small\nvhigh,med,small\nhigh,low,big\n",
        "0,0,1,0\n1,0,?,0\n2,7,1,9\n",
        "1,2,red\n2,5,blue\n",
        "2020-01-01,red\n2020-01-02,blue\n",
    ],
)
def test_a_first_row_is_not_taken_for_a_header(tmp_path, content):
    with pytest.raises(InputError, match=r"csv\.header=false"):
        layout_of(tmp_path, content)
    assert layout_of(tmp_path, content, header=False).header[:2] == ("column_1", "column_2")


@pytest.mark.parametrize("header", ["land,2019,2020", "0,1,2", "land,2020-01-01,2020-01-02"])
def test_a_header_may_be_years_or_positions(tmp_path, header):
    assert ",".join(layout_of(tmp_path, f"{header}\na,5,1\nb,7,2\n").header) == header


def test_a_file_without_a_header_keeps_every_row(read):
    source = read({"a.csv": f"\ufeff{BODY}"}, header=False)
    assert (source.names, cells(source)) == (["column_1", "column_2", "column_3"], ROWS)


@pytest.mark.parametrize(
    "content",
    ["a   b   y\n1.5  22  3\n10.5  2  4\n", '18.0   8   307.0\t"ford torino"\n' * 3, "a y\n1 2\n"],
)
def test_columns_lined_up_with_spaces_are_named(tmp_path, content):
    with pytest.raises(InputError, match="lined up with spaces"):
        layout_of(tmp_path, content)


def test_one_space_may_be_the_separator(read):
    assert cells(read({"a.csv": written([HEADER, *ROWS], delimiter=" ")}, separator=" ")) == ROWS


def test_a_failed_write_is_not_blamed_on_the_input(spark, tmp_path):
    (source := tmp_path / "a.csv").write_text(CLEAN)
    with pytest.raises(OutputError, match=f"cannot write {source}/scratch"):
        open_source(str(source), CsvSettings(), Scratch(SparkEngine(), f"{source}/scratch"))


def cells_of(source):
    rows = source.take(kept={f"n{at}": name for at, name in enumerate(source.names)}).collect()
    return rows.rename_columns(source.names).to_pylist()


@pytest.mark.parametrize(
    "more",
    ["Ticker,ACME,ACME\nDate,,\n", "Date,,\n", ",usd,usd\n,mean,max\n", "day,usd,\n"],
)
def test_a_header_of_several_rows_leaves_none_as_data(read, more):
    body = "".join(f"2020-01-{day:02d},{day}.5,{day}.75\n" for day in range(1, 29))
    source = read({"a.csv": f"Price,Close,High\n{more}{body}"})
    assert source.names == ["Price", "Close", "High"]
    assert source.rows.count() == 28


@pytest.mark.parametrize("name", ["a.jsonl", "a.log", "a.json.gz"])
def test_json_lines_are_read_whatever_their_name(spark, read, name):
    lines = (
        '\ufeff{"id": 1, "text": "a, {b}", "score": {"big one": 0.5}}\r\n\n{"id": 2}\n{"id": 3, "te'
    )
    source = read({name: gzip.compress(lines.encode()) if name.endswith("gz") else lines})
    assert cells_of(source) == [
        {"id": 1, "score.big one": 0.5, "text": "a, {b}"},
        {"id": 2, "score.big one": None, "text": None},
    ]
    assert [row["text"] for row in source.set_aside.collect().to_pylist()] == ['{"id": 3, "te']


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("% a comment\n\n@RELATION weather\n@attribute a numeric\n@data\n1\n", "is ARFF"),
        ('[\n {"a": 1},\n {"a": 2}\n]', "is one JSON document"),
        ('{"a": 1}\n' + '{"a":' * 5_000 + "1" + "}" * 5_000, "nested over 20 deep"),
        ('{"a": 1}\nno\nobject\n', "2 of 3 lines are not JSON objects"),
    ],
    ids=range(4),
)
def test_other_formats_are_refused_by_name(spark, read, content, cause):
    with pytest.raises(InputError, match=cause):
        read({"a.txt": content})


READINGS = "".join(f"2020-01-{day:02d},{day % 3},{day}.5,{'ab'[day % 2]}\n" for day in range(1, 29))
WEATHER = f"day,wind,rain,sky\n{READINGS}"
FRUIT = "name,colour\n" + "".join(f"f{at},{'red' if at % 2 else 'green'}\n" for at in range(28))


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (f"{WEATHER}\nsite,height,depth,owner\n2020-02-01,3,4,c\n", 31),
        (f"{WEATHER},,,\nStations,,,\nsite,height,depth,\nA,3,4,\n", 32),
        (f"{WEATHER}sky,rain,day,wind\na,1.5,2020-02-01,0\n", 30),
        (f"{WEATHER}\nday,2019,2020,2021\n2020-02-01,3,4,5\n", 31),
        (f"{FRUIT}\ntown,country\nOslo,Norway\n", 31),
        (f"Site,Latitude,Zone,Owner\nNorth,40.5,-7,us\n{WEATHER}", 3),
    ],
)
@pytest.mark.parametrize("is_large", [False, True])
def test_a_second_table_is_refused_by_its_line(read, monkeypatch, content, line, is_large):
    if is_large and "Oslo" not in content and "2019" not in content:
        monkeypatch.setattr(text_files, "_SMALL_BYTES", 0)
    with pytest.raises(InputError, match=f"line {line} of .*another table"):
        read({"a.csv": content})


@pytest.mark.parametrize(
    "content",
    [
        f"Site,Latitude,Zone,\nNorth,40.5,-7,\n{WEATHER}",
        "a,b,c,d,e,f\nNorth,40.5,-7,x,1,2\n" + WEATHER.replace("\n", ",,\n"),
        WEATHER.replace("\n", "\n\n"),
        f"{WEATHER}\nSource:,the weather office\n",
    ],
)
def test_the_main_table_is_found_among_metadata(read, content):
    source = read({"a.csv": content})
    assert source.names[:4] == ["day", "wind", "rain", "sky"]
    assert cells(source) == [line.split(",")[:3] for line in READINGS.splitlines()]


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_rs_row_names_are_a_column(read, separator):
    rows = [[f'"car {at}"', f"{at}.5", str(at % 3)] for at in range(9)]
    source = read(
        {"a.txt": "".join(separator.join(row) + "\n" for row in [['"mpg"', '"cyl"'], *rows])}
    )
    assert (source.names, source.skipped) == (["unnamed", "mpg", "cyl"], {})
    assert cells(source) == [[cell.strip('"') for cell in row] for row in rows]


def test_parquet_files_may_disagree_on_a_columns_type(spark, read, tmp_path):
    noon = pd.Timestamp("2020-01-01 12:00")
    months = [
        {"n": [1, 2], "when": pa.array([noon] * 2, pa.timestamp("us")), "tag": [np.nan] * 2},
        {"N": [2.5, None], "when": pa.array([noon] * 2, pa.timestamp("ns")), "tag": ["a", "b"]},
        {"n": [None, None], "when": [None, noon.date()], "tag": [None, None]},
    ]
    for number, columns in enumerate(months):
        (tmp_path / f"month={number}").mkdir()
        table = pa.table({name: pa.array(own, from_pandas=True) for name, own in columns.items()})
        pq.write_table(table, tmp_path / f"month={number}/part.parquet")
    source = read({})
    found = source.rows.frame.toDF(*source.names).orderBy("month", "n").toPandas()
    assert found["n"].fillna(0).tolist() == [1, 2, 0, 2.5, 0, 0]
    assert found["when"].dropna().tolist() == [*[noon] * 4, noon.floor("D")]
    assert (found["tag"].count(), found["month"].tolist()) == (2, [0, 0, 1, 1, 2, 2])
    pq.write_table(pa.table({"when": [noon.tz_localize("UTC")]}), tmp_path / "zoned.parquet")
    with pytest.raises(InputError, match="'when' is of type"):
        read({})
