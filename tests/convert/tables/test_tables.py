"""The user's own table, however it was saved."""

import csv
import gzip
import io
import re
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tarfold.beam_jobs import reshard
from tarfold.cli.main import main
from tarfold.loader import Dataset, Loader
from tarfold.shards import DataError

from support import assert_same, convert_quietly, encode, in_source_order, pixels, write_records

CLEAN = '''id,target,weight,name,zip
a,1,1.5,"Müller, Jo",01234
b,0,,"say ""hi""",99999
c,1,1234.25,,
'''
ROWS = [
    {"id": "a", "name": "Müller, Jo", "target": 1, "weight": 1.5, "zip": "01234"},
    {"id": "b", "name": 'say "hi"', "target": 0, "weight": None, "zip": "99999"},
    {"id": "c", "name": None, "target": 1, "weight": 1234.25, "zip": None},
]


def resaved(separator, change=lambda cell: cell, **options):
    file = io.StringIO()
    rows = ([change(cell) for cell in row] for row in csv.reader(io.StringIO(CLEAN)))
    csv.writer(file, delimiter=separator, **options).writerows(rows)
    return file.getvalue()


def parquet(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


@pytest.fixture
def join(tmp_path):
    numbers = iter(range(100))

    def join(data, records=None, **options):
        folder = tmp_path / str(next(numbers))
        source = write_records(folder / "in", records or [{"id": one} for one in "abc"])
        tables = [folder / f"table{n}" for n in range(len(data) if isinstance(data, list) else 1)]
        for path, one in zip(tables, data if isinstance(data, list) else [data], strict=True):
            path.write_bytes(one if isinstance(one, bytes) else one.encode())
        options = {"id": "id", "folds": 1, "table": tables, **options}
        join.warnings = convert_quietly(source, folder / "out", **options)
        return in_source_order(Dataset(folder / "out"))

    return join


def values(ds, name):
    return ds.table()[name].to_pylist()


VARIANTS = {
    "clean": CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": resaved("\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "pipes": resaved("|"),
    "all quoted": resaved(",", quoting=csv.QUOTE_ALL),
    "decimal commas": resaved(";", lambda cell: cell.replace(".", ",")),
    "quoted decimal commas": resaved(",", lambda cell: cell.replace(".", ",")),
    "thousands": resaved(",", lambda cell: cell.replace("1234.25", "1,234.25")),
    "German thousands": resaved(";", lambda c: {"1.5": "1,5", "1234.25": "1.234,25"}.get(c, c)),
    "sep line": "sep=;\n" + resaved(";"),
    "title": '"Q3" labels\nid, the name of the image\n,,,,\n' + CLEAN,
    "empty rows": CLEAN.replace("\nb", "\n\n,,,,\n  \nb") + "\n\n",
    "upper-case header": CLEAN.replace("id,target", "ID,TARGET"),
    "spaces": resaved(";", lambda cell: f" {cell} "),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "missing words": CLEAN.replace("0,,", "0,NA,"),
    "booleans": CLEAN.replace("a,1", "a,TRUE").replace("c,1", "c,True").replace("b,0", "b,false"),
    "whole numbers with a point": CLEAN.replace("a,1,", "a,1.0,"),
    "full-width digits": CLEAN.replace("1.5", "\uff11.\uff15"),
    "a spreadsheet's error": CLEAN.replace("0,,", "0,#DIV/0!,"),
    "total row": CLEAN + "Total,two,a lot,,\n",
    "repeated header": CLEAN.replace("\nb", "\n" + CLEAN.split("\n")[0] + "\nb"),
    "repeated row": CLEAN + CLEAN.split("\n")[1],
    "pandas index": "\n".join(f"{n or ''},{line}" for n, line in enumerate(CLEAN.splitlines())),
    "a zipped folder": zipped({"labels/": "", "labels/.DS_Store": "x", "labels/t.csv": CLEAN}),
    "gzip": gzip.compress(CLEAN.encode()),
    "Parquet": parquet(pa.Table.from_pylist(ROWS)),
}


@pytest.mark.parametrize("data", VARIANTS.values(), ids=VARIANTS)
def test_every_way_to_save_a_table_gives_the_same_features(join, data):
    ds = join(data, label="target")
    assert list(ds.features) == list(ROWS[0])
    assert_same(ds.table(list(ROWS[0])).to_pylist(), ROWS)
    assert [sample["__label__"] for sample in ds] == [1, 0, 1]
    assert next(iter(Loader(ds, 3)))["weight"].tolist() == [1.5, 0, 1234.25]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("id;w\na;1,234\nb;5\n", r"line 2 of .* has '1,234' in 'w', which may mark thousands or"),
        ("id;w\na;1.234\n", "thousands or decimals"),
        ("id,w\na,1,5\n", "line 2 of .* has 3 cells, but the header has 2"),
        ('id,w\na,1\nb,"open\nc,3\n', "a quote on line 3 of .* is never closed"),
        ("id,w,w\na,1,2\n", "two columns named 'w'"),
        ("key,w\na,1\n", r"no column named 'id'\n  found: 'key', 'w'\n.*--table-id"),
        ("", "no column named 'id'"),
        ("id,w\n", "no id in the column"),
        ("id,w\nx,1\n", r"no id .* is a record's\n  found: 'x' in the table; 'a', 'b', 'c' in the"),
        (
            "id,w\na,1\nb,1\na,2\n",
            r"1 rows .* repeat an id with other values: 'a'\n.*line 2 .* line 4",
        ),
        ("id,w\na.jpg,1\na.png,2\n", "ambiguous: 'a'"),
        (b"id,w\na,\x81\n", "line 2 .* is not utf-8"),
        (b"PAR1 and no more", "is damaged"),
        (b"\xd0\xcf\x11\xe0 an old workbook", "save the table as CSV"),
    ],
)
def test_what_is_unclear_is_an_error_that_names_the_cause(join, data, message):
    with pytest.raises(DataError, match=message):
        join(data)


def test_slips_in_typing_get_a_warning(join):
    lines = [f"{n},{n},{n},cat" for n in range(20)] + ["20,about 5,#REF!,Cat."]
    ds = join("\n".join(["id,w,v,y", *lines]), [{"id": n} for n in range(21)], label="y")
    assert (ds.classes, values(ds, "w")[0], values(ds, "v")[20]) == (["Cat.", "cat"], "0", None)
    assert re.search("of 'w' are no numbers, .* the first 'about 5' on line 22", join.warnings)
    assert "of 'v' count as blank, the first '#REF!' on line 22" in join.warnings
    assert re.search("of 'y' are spelt in several ways.* 'cat' and 'Cat.'", join.warnings)


def test_another_column_settles_what_a_mark_means(join):
    assert values(join("id;w;v\na;1,234;0,5\n"), "w")[0] == 1.234
    assert values(join("id;w;v\na;1.234;0,5\n"), "w")[0] == 1234
    assert values(join('id,w,v\na,"1,234",0.5\n'), "w")[0] == 1234
    assert values(join("id,w\na,1.234\n"), "w")[0] == 1.234
    assert values(join("id;w\na;1,234\n", features={"w": "text"}), "w")[0] == "1,234"
    assert join("id;w\na;1,3\n", label="w", label_kind="multi")[0]["__label__"].tolist() == [
        0,
        1,
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("ours", "theirs", "note"),
    [
        (["007", "7", "07"], ["007", "7", "07"], ""),
        ([7, 8, -9], ["7", "8", "-9"], ""),
        ([7, 8, 0], ["007", "8.0", "000"], "leading zeros"),
        (["a.v1.jpg", "a.v2.JPG", "b"], ["a.v1", "a.v2", "b.png"], "a file extension"),
        (["a.jpg", "a.png", "b.jpg"], ["a.jpg", "a.png", "b"], "a file extension"),
        (["\u00e9", "a", "b"], ["e\u0301", "a", "b"], "Unicode forms"),
        (["ISIC_1", "x", "X"], ["isic_1", "x", "X"], "letter case"),
    ],
)
def test_ids_match_across_spellings_and_stay_as_they_are(join, ours, theirs, note):
    lines = [f"{one},{n}" for n, one in enumerate(theirs)]
    ds = join("\n".join(["id,n", *lines[::-1]]), [{"id": one} for one in ours])
    assert (values(ds, "id"), values(ds, "n")) == (ours, [0, 1, 2])
    assert note in join.warnings and bool(note) == bool(join.warnings)


def test_the_id_column_is_named_like_the_id_or_id_or_as_told(join):
    records = [{"image_name": "a"}]
    assert values(join("id,Image Name,n\nz,a,1\n", records, id="image_name"), "n") == [1]
    assert values(join("ID,n\na,1\n", records, id="image_name"), "n") == [1]
    assert values(join("file,n\na,1\n", records, id="image_name", table_id="file"), "n") == [1]


def test_unmatched_ids_are_counted_with_examples(join):
    ds = join("id,y\na,1\nx,1\nz,0\n,1\n", label="y")
    assert len(ds.unlabelled()) == 2
    assert re.search(r"2 records have no row in .*: 'b', 'c'", join.warnings)
    assert re.search(r"2 ids of .* are no record's: 'x', 'z'", join.warnings)
    assert "1 rows have no id, the first on line 5" in join.warnings


def test_the_table_wins_and_outside_records_keep_their_own_values(join, tmp_path):
    records = [{"id": one, "y": 0, "f": 0.1, "t": "x", "tags": [1, 2]} for one in "abc"]
    extra = write_records(
        tmp_path / "extra", [{"id": "z", "y": 2, "f": 0.5, "t": "own", "tags": [3]}]
    )
    first = "id,y,f,t,tags\na,1,0.1,07,1|2\nb,1,0.1,x,4\nc,0,,x,1 2\n"
    ds = join([first, "id,y\nb,2\n"], records, label="y", train_only=extra)
    assert values(ds, "y") == values(ds, "__label__") == [1, 2, 0, 2]
    assert values(ds, "f") == [float(np.float32(0.1))] * 3 + [0.5]
    assert (values(ds, "t"), values(ds, "tags")) == (
        ["07", "x", "x", "own"],
        [[1, 2], [4], [1, 2], [3]],
    )
    assert "disagrees with 2 of 3 records on 'y', and wins: the first has 1 for 0" in join.warnings
    assert "on 'f'" not in join.warnings and "'z'" not in join.warnings


def test_a_column_of_another_type_than_its_feature(join):
    records = [{"id": one, "y": 1} for one in "ab"]
    assert values(join("id,y\na,cat\nb,dog\n", records), "y") == ["cat", "dog"]
    assert values(join("id,y\na,0.5\n", records), "y") == [0.5, 1]
    with pytest.raises(DataError, match=r"'y' is text in .*, but numbers in 1 records that no"):
        join("id,y\na,cat\n", records)
    with pytest.raises(DataError, match="named like a feature that holds files"):
        join("id,image\na,a.png\n", [{"id": "a", "image": encode(pixels())}])


def test_labels_groups_and_folds_come_from_the_table(join):
    lines = [f"r{n},{n % 2},p{n // 4},{n // 4 % 3},x" for n in range(24)]
    data, records = (
        "\n".join(["id,y,patient,kfold,junk", *lines]),
        [{"id": f"r{n}"} for n in range(24)],
    )
    ds = join(data, records, label="y", group="patient", folds=3, features={"junk": "skip"})
    assert len(set(zip(values(ds, "patient"), values(ds, "__fold__"), strict=True))) == 6
    assert "junk" not in ds.features
    ds = join(data, records, label="y", fold_from="kfold", folds=None)
    assert (ds.num_folds, values(ds, "__fold__")) == (3, values(ds, "kfold"))


def test_parquet_keeps_its_types(join):
    table = pa.table(
        {
            "id": pa.array([1, 2], pa.int16()),
            "tags": [["a", "b"], []],
            "kind": pa.array(["x", None]).dictionary_encode(),
            "w": pa.array([0.5, np.nan], pa.float32()),
            "day": pa.array([0, 1], pa.date32()),
        }
    )
    ds = join(parquet(table), [{"id": "1"}, {"id": "2"}], label="tags")
    assert ds.table(["tags", "kind", "w", "day", "__label__"]).to_pylist() == [
        {"tags": ["a", "b"], "kind": "x", "w": 0.5, "day": "1970-01-01", "__label__": [0, 1]},
        {"tags": [], "kind": None, "w": None, "day": "1970-01-02", "__label__": []},
    ]


HOSTILE = [
    "=cmd|' /C calc'!A0",
    "+1",
    "a;=1\r=2",
    "-2",
    "@SUM(A1)",
    "\t=1",
    "'=1",
    "'plain",
    'a,"b"\nc',
    "007",
    " x",
    "é",
]


@pytest.mark.parametrize("id", ["name", None])
@pytest.mark.parametrize("label", ["=y", "tags", "score"])
def test_the_folds_csv_comes_back_as_the_same_folds_and_holds_no_formula(tmp_path, id, label):
    records = [
        {"name": name, "=y": f"={n % 2}", "tags": [-1, n % 3], "score": -n / 3, "index": n % 4}
        for n, name in enumerate(HOSTILE)
    ]
    source, path = write_records(tmp_path / "=in", records), tmp_path / "folds.csv"
    convert_quietly(source, tmp_path / "first", label=label, id=id, group="index", folds=3, seed=7)
    assert main(["folds", str(tmp_path / "first"), "-o", str(path)]) == 0
    header, *rows = csv.reader(io.StringIO(path.read_bytes().decode(), newline=""))
    assert header == ["index", "id", "fold", label.replace("=", "'="), "index_"]
    assert [int(row[0]) for row in rows] == list(range(len(HOSTILE)))
    for cell in (cell for row in rows for cell in row):
        assert not re.search(r"^\s|(^|[;\t\r\n])[=+@-]", cell) or float(cell) <= 0
    options = {"table": path, "fold_from": "fold", "features": {"index": "skip"}}
    warnings = convert_quietly(source, tmp_path / "again", label=label, id=id, **options)
    first, again = (in_source_order(Dataset(tmp_path / name)) for name in ("first", "again"))
    assert not re.search("disagrees|no row|apart from", warnings)
    assert again.table(["__fold__", "__label__", "name"]) == first.table(
        ["__fold__", "__label__", "name"]
    )


def test_the_titanic_table_joins_its_records(corpus, tmp_path):
    path = corpus["csv-titanic"]["folder"] / "train.csv"
    convert_quietly(corpus["titanic"]["folder"], tmp_path / "plain", id="pass_id")
    reshard(
        tmp_path / "plain", tmp_path / "out", table=path, table_id="PassengerId", label="Survived"
    )
    found = {row["pass_id"]: row for row in Dataset(tmp_path / "out").table().to_pylist()}
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            ours = found.pop(int(row["PassengerId"]))
            assert ours["__label__"] == ours["label"] == int(row["Survived"])
            assert (ours["Name"], ours["Ticket"]) == (row["Name"].strip(), row["Ticket"])
            assert ours["Age"] == (float(row["Age"]) if row["Age"] else None)
    assert not found


def test_lists_with_commas_are_not_taken_for_decimals(join):
    table = 'id,y\na,"1,2"\nb,"1,20"\nc,3\n'
    with pytest.raises(DataError, match=r"'1,2', which may be a list.*\n.*--label-kind multi"):
        join(table, label="y")
    assert values(join(table, label="y", label_kind="multi"), "__label__") == [[1, 2], [1, 20], [3]]
    assert values(join(table, label="y", label_kind="continuous"), "y") == [1.2, 1.2, 3]
    assert values(join(table, features={"y": "text"}), "y") == ["1,2", "1,20", "3"]
    join(table)
    assert "'1,2' and '1,20' are read as one number" in join.warnings


def test_groups_that_differ_only_in_a_last_zero_get_a_warning(join):
    join("id,visit\na,1.1\nb,1.10\nc,2.1\n", group="visit")
    assert "'1.1' and '1.10' are read as one number" in join.warnings


def test_a_cell_that_reads_id_does_not_make_its_row_the_header(join):
    table = "name,language,y\na,en,0\nb,id,1\nc,fr,0\n"
    with pytest.raises(
        DataError, match=r"no column named 'id'\n.*'name', 'language'.*\n.*table-id"
    ):
        join(table)
    assert values(join(table, table_id="name"), "language") == ["en", "id", "fr"]
    assert values(join(table.replace("name", "id")), "language") == ["en", "id", "fr"]


def test_text_replaces_numbers_where_the_tables_together_have_every_record(join):
    records = [{"id": one, "y": 1} for one in "ab"]
    assert values(join(["id,y\na,cat\n", "id,y\nb,dog\n"], records), "y") == ["cat", "dog"]
    assert values(join("id,y\na,cat\nb,\n", records), "y") == ["cat", None]
    assert "is replaced by the text" in join.warnings


@pytest.mark.parametrize(("encoding", "word"), [("cp1251", "кошка"), ("shift_jis", "ねこ")])
def test_another_encoding_is_pointed_out_and_can_be_named(join, encoding, word):
    text = f"id,y\na,{word}\nb,x\nc,x\n"
    try:
        join(text.encode(encoding))
    except DataError as error:
        join.warnings = str(error)
    assert "--table-encoding" in join.warnings
    for data in (text.encode(encoding), text.encode()):
        assert values(join(data, table_encoding=encoding), "y")[0] == word
        assert not join.warnings
