import json

import pytest

from bench import tables

TIMES = {"median_ms": 2.0, "spread_ms": 0.5, "runs": 9, "scaled_by": 1}
CASE = {"gpushift": TIMES, "peers": {"slow": TIMES | {"median_ms": 9.0}, "fast": TIMES | {"median_ms": 3.0}}}
CASE |= {"ratio": 1.5, "target_ratio": 2, "target_ms": None}


@pytest.fixture
def folder(tmp_path):
    saved = {"machine": {"cpu": "x86", "commit": "abc"}, "cases": [CASE | {"name": name} for name in "ab"]}
    (tmp_path / "job-cpu.json").write_text(json.dumps(saved))
    return tmp_path


def page(row):
    return f"<!-- job-cpu -->\n| Job |\n|---|\n| {row} | 99 |\n<!-- end -->"


def test_the_page_keeps_its_own_rows_and_shows_no_target(folder):
    assert tables.render_page(page("b"), folder).splitlines()[3:-1] == ["| b | 2 ± 0.25 | fast | 3 | 1.5× |"]
    assert tables.render_full_tables(folder).count("| 1.5× | 2×, missed |") == 2


def test_a_row_whose_case_is_gone_is_named(folder):
    with pytest.raises(ValueError, match="renamed"):
        tables.render_page(page("renamed"), folder)


def test_both_pages_show_the_saved_figures():
    text, advice = tables.PAGE.read_text(encoding="utf-8"), "run: python -m bench --page"
    assert text == tables.render_page(text), advice
    assert tables.FULL_TABLES.read_text(encoding="utf-8") == tables.render_full_tables(), advice
