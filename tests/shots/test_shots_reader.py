"""Tables of shots are read in common CSV dialects and encodings, and invalid ones are rejected."""

import gzip
import lzma
import zipfile

import pandas as pd
import pytest

import soccer
from soccer.files import read_text
from soccer.shots.reader import parse_goals

HEADER = "ball_x,ball_y,keeper_x,keeper_y,aim_y,outcome"
CLEAN = f"{HEADER}\n40.5,-3.25,50,1,6,goal\n30,10,51.5,0,-2.125,save\n"
EXPECTED = {
    "ball_x": [40.5, 30],
    "ball_y": [-3.25, 10],
    "keeper_x": [50, 51.5],
    "keeper_y": [1, 0],
    "aim_y": [6, -2.125],
}
CSV_DIALECTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", "   "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": f'{HEADER}\n"40,5","-3,25",50,1,6,goal\n30,10,"51,5",0,"-2,125",save',
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "upper case and spaces": CLEAN.upper().replace(",", " , ").replace("_", " "),
    "unicode minus": CLEAN.replace("-", "−"),
    "full width": CLEAN.replace("40.5", "４０．５").replace("-3", "－３").replace("aim", "ａｉｍ"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
    "title": 'Shots; "first half, 射门记录\n\n' + CLEAN,
    "other columns": "备注,aim_y,keeper_y,keeper_x,ball_y,ball_x\n"
    '"远射,\n很好",6,1,50,-3.25,40.5\n,-2.125,0,51.5,10,30\n',
}
INVALID_FILES = {
    "is empty": "",
    "has no shots": HEADER,
    "no column 'keeper_x'. Should 'keper_x'": CLEAN.replace("keeper_x", "keper_x"),
    "no column 'aim_y' or 'ball_direction'": CLEAN.replace("aim_y", "note"),
    "'ball_x' twice": CLEAN.replace("outcome", "Ball X"),
    "line 3, column ball_y: 'ten'": CLEAN.replace("10", "ten"),
    "line 3, column ball_y: a blank": CLEAN.replace("10", ""),
    "line 3, column ball_y: 'inf'": CLEAN.replace("10", "inf"),
    "line 5, column ball_y": "Title\n\n" + CLEAN.replace("10", "nan"),
    "line 3, column aim_y: '-2,125'": CLEAN.replace("-2.125", '"-2,125"'),
    "line 3, column keeper_y: a blank": CLEAN[: CLEAN.index(",0,")],
    "line 2: 7 cells": CLEAN.replace("40.5", "40,5"),
    "line 2: invalid CSV quoting": CLEAN.replace("goal", '"goal'),
    "line 3, column ball_x: 60 is off the pitch": CLEAN.replace("30", "60"),
    "line 3, column ball_x: 52.5 is on the goal line": CLEAN.replace("30", "52.5"),
}


@pytest.mark.parametrize("dialect", CSV_DIALECTS)
def test_csv_dialects_give_the_same_table(tmp_path, dialect):
    (tmp_path / "s.csv").write_bytes(CSV_DIALECTS[dialect].encode())
    table = soccer.read_shots(tmp_path / "s.csv")
    assert table.drop(columns="outcome", errors="ignore").to_dict("list") == EXPECTED


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_file_error_names_the_location(tmp_path, message):
    (tmp_path / "s.csv").write_bytes(INVALID_FILES[message].encode())
    with pytest.raises(soccer.SoccerError, match=message):
        soccer.predict_shots(tmp_path / "s.csv")


@pytest.mark.parametrize("row_count", [1, 20_000])
@pytest.mark.parametrize(
    ("encoding", "comment"),
    [
        *(
            (encoding, "第一场")
            for encoding in ("gbk", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
        ),
        ("big5", "守門員"),
        ("shift_jis", "シュート"),
        ("cp1251", "вратарь"),
        ("cp1252", "Torhüter – 90°"),
        ("mac_roman", "café"),
    ],
)
def test_encoding_is_detected_from_the_last_row(tmp_path, encoding, comment, row_count):
    text = f"note,{HEADER}\r\n" + ",40.5,-3.25,50,1,6,goal\r\n" * row_count
    (tmp_path / "s.csv").write_bytes(f"{text}{comment},30,10,51.5,0,-2.125,save".encode(encoding))
    table = soccer.read_shots(tmp_path / "s.csv")
    assert table.drop(columns="outcome")[-2:].to_dict("list") == EXPECTED


@pytest.mark.parametrize(("named_row_count", "ascii_row_count"), [(1, 0), (1, 1_000), (30, 0)])
@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("gbk", ["蓝队", "清华", "猛虎", "甲", "浙江大学", "合肥工大", "珺瑶", "（A）"]),
        ("cp1252", ["Köln", "São Paulo", "Grêmio", "Größe", "Århus", "Bodø – 90°"]),
    ],
)
def test_single_team_name_is_decoded_as_typed(
    tmp_path, encoding, names, named_row_count, ascii_row_count
):
    for name in names:
        teams = [name] * named_row_count + ["A"] * ascii_row_count
        text = f"team,{HEADER}\r\n" + "".join(f"{team},40,-3,50,1,6,goal\r\n" for team in teams)
        (tmp_path / "s.csv").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "s.csv") == text


def test_undecodable_file_is_rejected_with_the_fix(tmp_path):
    (tmp_path / "s.csv").write_bytes(f"Вратарь\n{CLEAN}".encode("cp1251"))
    with pytest.raises(soccer.SoccerError, match="Save it as UTF-8"):
        soccer.read_shots(tmp_path / "s.csv")


@pytest.mark.parametrize(
    "template", ["{}", 'name = "{}"\n', "# coding: gbk\n{}", "x\n" * 150_000 + "{}"], ids=len
)
def test_utf_8_is_never_detected_as_another_encoding(tmp_path, template):
    for sample in (
        "é",
        "−",
        "⚽",
        "快",
        "ıε",
        "Ŀ−",
        "守门员",
        "Ã©",
        "+ZeVnLIqe-",
        "~{ab~}",
        "BM",
        "",
    ):
        (tmp_path / "text").write_bytes(template.format(sample).encode())
        assert read_text(tmp_path / "text") == template.format(sample)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("s.xlsx", "Excel.*as CSV"),
        ("renamed.csv", "Excel.*as CSV"),
        ("s.xls", "Excel.*as CSV"),
        ("s.csv.gz", "compressed.*gz"),
        ("s.csv.xz", "compressed.*xz"),
        ("s.zip", "compressed.*zip"),
        ("truncated.csv", "truncated"),
    ],
)
def test_binary_file_error_names_its_type(tmp_path, name, message):
    for file, member_name in [
        ("s.xlsx", "xl/workbook.xml"),
        ("renamed.csv", "xl/a"),
        ("s.zip", "s.csv"),
    ]:
        with zipfile.ZipFile(tmp_path / file, "w") as archive:
            archive.writestr(member_name, CLEAN)
    (tmp_path / "s.xls").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504))
    (tmp_path / "s.csv.gz").write_bytes(gzip.compress(CLEAN.encode(), mtime=0))
    (tmp_path / "s.csv.xz").write_bytes(lzma.compress(CLEAN.encode()))
    (tmp_path / "truncated.csv").write_bytes(CLEAN.encode("utf-16")[:-1])
    with pytest.raises(soccer.SoccerError, match=message):
        soccer.read_shots(tmp_path / name)


@pytest.mark.parametrize(
    ("columns", "factor", "offset", "message"),
    [
        ("ball_x ball_y keeper_x keeper_y", 1000, 0, "ball_x.*must be metres"),
        ("ball_x ball_y keeper_x keeper_y", 100, 0, "ball_x.*must be metres"),
        ("ball_x keeper_x", -1, 0, "ball_direction.*mirrored"),
        ("ball_x keeper_x", -1, 52.5, "keeper_x.*far from the goal line"),
        ("ball_x ball_y keeper_x keeper_y", 0.1, 0, "keeper_x.*preset"),
        ("ball_y keeper_y aim_y", -1, 0, "ball_direction.*mirrored"),
        ("ball_direction", 0.017453, 0, "ball_direction.*radians"),
        ("keeper_heading", 0.017453, 0, "keeper_heading.*radians"),
        ("keeper_heading", 100, 0, "keeper_heading.*not an angle"),
        ("ball_speed", 0.1, 0, "ball_speed.*m/s"),
        ("ball_speed", 1000, 0, "ball_speed.*m/s"),
        ("ball_speed", 0, 0, "ball_speed.*m/s"),
    ],
)
def test_other_units_and_coordinates_are_rejected(columns, factor, offset, message):
    table = pd.read_csv(soccer.RECORDED_SHOTS, nrows=50)
    table[columns.split()] = table[columns.split()] * factor + offset
    with pytest.raises(soccer.SoccerError, match=rf"row \d+, column {message}"):
        soccer.predict_shots(table)


@pytest.mark.parametrize(
    ("goal_label", "no_goal_label"),
    [
        *[("1.0", "0.0"), ("1,00", "0,00"), (1.0, 0.0), (True, False), ("TRUE", "false")],
        *[("YES", "NO"), (" Goal.", "No-goal"), ("scored", "Saved"), ("ｇｏａｌ", "Off T")],
        *[("Goal", "MissedShots"), ("Goal", "Saved to Post"), ("进球", "未进球")],
    ],
)
def test_outcome_synonyms_are_parsed(tmp_path, goal_label, no_goal_label):
    table = pd.DataFrame(EXPECTED | {"outcome": [goal_label, no_goal_label]})
    table.to_csv(tmp_path / "s.csv")
    for shots in (table, tmp_path / "s.csv"):
        assert parse_goals(soccer.read_shots(shots)).tolist() == [True, False]


@pytest.mark.parametrize("outcome", ["", None, 0.5, 2, -1, "10", "goal kick", "own goal", "goal?"])
def test_ambiguous_outcome_is_rejected(outcome):
    with pytest.raises(soccer.SoccerError, match="row 1, column outcome"):
        parse_goals(soccer.read_shots(EXPECTED | {"outcome": ["goal", outcome]}))


def test_missing_value_error_names_its_row():
    with pytest.raises(soccer.SoccerError, match="row 1, column aim_y"):
        soccer.read_shots(EXPECTED | {"aim_y": [6, None]})
