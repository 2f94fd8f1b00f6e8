"""What a visit keeps while the stored runs change, through Streamlit's own test runner."""

from streamlit.testing.v1 import AppTest

from fewseg.dashboard import runs
from fewseg.platform.tracking import studies


def texts(app):
    assert not app.exception, app.exception[0].stack_trace
    return " ".join(element.proto.body for element in app.get("html"))


def test_a_new_search_does_not_displace_the_one_being_read(monkeypatch):
    def search(name):
        return {"id": name * 32, "name": name, "kind": "tune", "status": "KILLED", "cohort": None, "error": None}

    stored = [search("a")]
    monkeypatch.setattr(runs, "_stored", lambda: stored)
    study = {"best": None, "trials": [], "wanted": 3, "status": "KILLED", "partial": False}
    monkeypatch.setattr(studies, "get_study", lambda _: study)
    app = AppTest.from_string("from fewseg.dashboard.views import search; search.page()", default_timeout=60).run()
    stored.insert(0, search("b"))
    assert '"heading">a<' in texts(app.run()) and "repeat its command" in texts(app)
    assert '"heading">b<' in texts(app.selectbox[0].set_value("b" * 32).run())


def test_filters_that_match_nothing_say_so(monkeypatch):
    run = {"id": "a" * 32, "kind": "train", "status": "FINISHED", "cohort": "c", "data": "d", "tags": {}, "started": 0}
    run |= {"name": "a", "method": "pict", "labelled": 3, "seed": 0, "error": None, "experiment": "0", "settings": {}}
    row = {"method": "pict", "labelled": 3}
    monkeypatch.setattr(runs, "_stored", lambda: [run])
    monkeypatch.setattr(runs, "ranking", lambda _: [row, {"method": "cps", "labelled": 7}])
    monkeypatch.setattr("fewseg.platform.ui.overview.boards", lambda rows: {"Test": rows})
    app = AppTest.from_string("from fewseg.dashboard.views import compare; compare.page()", default_timeout=60)
    app.query_params |= {"methods": "pict", "labelled-patients": "7"}
    assert "No row passes the filters" in texts(app.run())


def test_a_choice_outlasts_its_widget_and_a_private_one_is_not_taken_from_the_address():
    def script():
        import streamlit as st

        from fewseg.dashboard import controls

        if st.checkbox("Drawn", True):
            chosen = controls.slider("Slice", 9, 5, private=True), controls.page_of("Bins shown", 20, 8)
            st.text(str([*chosen, controls.several("Rows", "abc", most=2), controls.number("Window", 4.0, 1.0)]))

    app = AppTest.from_function(script, default_timeout=60)
    app.query_params |= {"slice": "2", "bins-shown": "17", "rows": ["c", "a", "b"], "window": "nan"}
    assert app.run().text[0].value == "[5, range(16, 20), ['c', 'a'], 4.0]" and len(app.toast) == 1
    app.slider[0].set_value(7).run().checkbox[0].uncheck().run()
    assert app.checkbox[0].check().run().text[0].value == "[7, range(16, 20), ['c', 'a'], 4.0]"
