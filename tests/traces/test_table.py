"""Files as users save them give the same numbers, or an error that names the cause."""

import csv
import gzip
import io
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.controller.errors import InputError
from slotwise.simulator.traces import files
from slotwise.simulator.traces.demand import read_demand
from support.traces import columns, one

CLEAN = "step,cpu,memory\n1,0.25,0.5\n2,0.125,0.75\n"


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(**members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


SAME = {
    "tar.gz": tarred(**{"data/use.csv": CLEAN.encode(), "data/README": b"hello"}),
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": "step  cpu    memory\n1     0.25   0.5\n2     0.125  0.75\n",
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'step,cpu,memory\n1,"0,25","0,5"\n2,"0,125","0,75"\n',
    "title": "CPU load\nExported for the lab,,\n\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "other case and order": " Memory , CPU \n0.5, 0.25\n0.75, 0.125\n",
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": "step,cpu,memory\n1,0.25,0.5,\n2,0.125,0.75,,\n",
    "two files joined": "step,cpu,memory\n1,0.25,0.5\nstep,cpu,memory\n2,0.125,0.75\n",
    "comments and totals": "# lab\n" + CLEAN + "Total,0.375,1.25\n#eof\n",
    "percent signs": "cpu,memory\n25%,50 %\n12.5%,75 %\n",
    "line break in a cell": 'step,cpu,memory\n"one\nmore",0.25,0.5\n2,0.125,0.75\n',
    "legacy bytes in another column": CLEAN.encode().replace(b"\n1,", b"\n\xe9t\xe9,"),
    "gzip": gzip.compress(CLEAN.encode()),
    "zip from a mac": zipped(**{"use.csv": CLEAN, "__MACOSX/._use.csv": "\0", "README": "hello"}),
}


@pytest.mark.parametrize("form", SAME)
def test_every_way_of_saving_a_table_gives_the_same_values(saved, form):
    assert columns(one(saved(SAME[form]))) == [[0.25, 0.125], [0.5, 0.75], None]


REFUSED = {
    "": "is empty",
    "cpu,memory\n": "no rows",
    "a,b\n1,2\n": "no known format.*'a', 'b'",
    "Lab\n\ncpu,memory\n0.1,0.2\n\n0.1,lots\n": "line 6: memory is 'lots', which is not a number",
    tarred(a=CLEAN.encode() * 50)[:-40]: "can't be unpacked",
    "cpu\n0\n\uff11\n": "line 3: .* not a number",
    "cpu\n0.1\n#REF!\n": "line 3: cpu is '#REF!'",
    "cpu\n0.1\ninf\n": "line 3: cpu is 'inf', which is too large",
    "cpu,memory\n0,1,0,2\n": "line 2: more cells than titles",
    "cpu,cpu\n0.1,0.2\n": "two columns are called 'cpu'",
    'cpu,note\n0.1,"open\n0.2,b\n0.3,c\n': "line 2: a quote is not closed",
    'cpu,note\n0.1,"open\n0.2,b\n0.3,shut"\n': "line 2: a quote is not closed",
    "cpu %;memory %\n1,250;5\n": "line 2: cpu % is '1,250', with decimals or thousands",
    "cpu;memory\n0,5;0\n0,25;0\n0.75;0\n": "line 4: cpu is '0.75', with another decimal mark",
    CLEAN.encode("utf-16"): "not UTF-8.*save it as CSV",
    b"\xd4\xc3\xb2\xa1\x02\0\x04\0": "raw capture.*Export",
    gzip.compress(CLEAN.encode() * 50, mtime=0)[:-12]: "can't be unpacked",
}


@pytest.mark.parametrize(("content", "message"), REFUSED.items(), ids=REFUSED.values())
def test_a_file_that_cant_be_trusted_is_refused_with_the_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_demand(saved(content))


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_an_archive_gives_a_service_for_each_of_its_traces(saved, pack):
    path = saved(pack(**{"web.csv": CLEAN.encode(), "db.csv.gz": gzip.compress(b"cpu\n0.5\n")}))
    assert {each.name: columns(each)[0] for each in read_demand(path)[0]} == {"web": [0.25, 0.125], "db": [0.5]}


def test_a_spreadsheets_own_file_is_told_from_an_archive(saved):
    with pytest.raises(InputError, match="save the sheet as CSV"):
        read_demand(saved(zipped(**{"[Content_Types].xml": ""})))


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    with pytest.raises(InputError, match=r"can't read .*absent\.csv: No such file"):
        read_demand(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="is a folder"):
        read_demand(tmp_path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda text: zipped(a=text), lambda text: tarred(a=text)])
def test_the_size_limit_counts_unpacked_bytes(saved, monkeypatch, pack):
    monkeypatch.setattr(files, "MAX_BYTES", 10_000)
    assert len(columns(one(saved(pack(b"cpu\n" + b"0.5\n" * 2000))))[0]) == 2000
    with pytest.raises(InputError, match=r"over the limit of .* unpacked"):
        read_demand(saved(pack(b"cpu\n" + b"0.5\n" * 3000)))


def test_too_many_rows_or_an_endless_line_are_refused(saved, monkeypatch):
    with pytest.raises(InputError, match="a line over the limit of 65,536"):
        read_demand(saved(gzip.compress(b"x" * 1_000_000)))
    monkeypatch.setattr(files, "MAX_ROWS", 100)
    with pytest.raises(InputError, match="over the limit of 100 rows"):
        read_demand(saved("cpu\n" + "0.5\n" * 101))


@given(st.lists(st.tuples(st.text('ab ;,"', max_size=6), st.integers(0, 100)), min_size=1), st.sampled_from(",;\t"))
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("note", "cpu %"), *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_text(text.getvalue(), newline="")
    assert columns(one(path, "service="))[0] == [value / 100 for _, value in rows]
