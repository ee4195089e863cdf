from xml.etree import ElementTree

import pandas as pd
import pytest

from carprice.reports.charts.xy_chart import Scale, XYChart, build_line_chart

SVG_NAMESPACE = "{http://www.w3.org/2000/svg}"


def test_a_chart_is_plain_svg_whose_labels_stay_text():
    markup_label = '<a href="x">&'
    points = pd.DataFrame(
        {"age": [1, 2] * 2, "value": [9_000, 8_000, 12_000, 7_500], "car": [markup_label, markup_label, "Golf", "Golf"]}
    )
    chart = build_line_chart(points.assign(low=0), ("age", "Age"), ("value", markup_label), "car", [("low", "value")])
    svg = ElementTree.fromstring(str(chart.render_svg(markup_label)))
    labels = [text.text for text in svg.iter(f"{SVG_NAMESPACE}text")]
    assert svg.get("aria-label") == markup_label
    assert labels.count(markup_label) == 2
    assert "12k" in labels
    assert {node.tag.removeprefix(SVG_NAMESPACE) for node in svg.iter()} <= {"svg", "g", "rect", "path", "line", "text"}
    assert not any("style" in node.attrib for node in svg.iter())


@pytest.mark.parametrize(
    ("amounts", "rounded", "expected"),
    [
        ([0, 23_400], True, ["0", "5k", "10k", "15k", "20k", "25k"]),
        ([-0.2, 1.4], False, ["-0.2", "0", "0.2", "0.4", "0.6", "0.8", "1", "1.2", "1.4"]),
        ([4e8, 1.3e9], True, ["400M", "600M", "800M", "1bn", "1.2bn", "1.4bn"]),
        ([0], True, ["-1", "-0.5", "0", "0.5", "1"]),
    ],
)
def test_ticks_are_round_amounts(amounts, rounded, expected):
    assert list(Scale.fit(amounts, 0, 100, rounded=rounded).ticks.values()) == expected


def test_a_point_aligns_with_its_axis_labels():
    chart = XYChart(([0, 60], "x"), ([1_000, 7_000], "y"), {})
    chart.draw_point(20, 5_000, "red", 2)
    svg = ElementTree.fromstring(str(chart.render_svg("")))
    labels = {text.text: text for text in svg.iter(f"{SVG_NAMESPACE}text")}
    point = svg.find(f"{SVG_NAMESPACE}circle")
    assert point.get("cx") == labels["20"].get("x")
    assert float(point.get("cy")) == pytest.approx(float(labels["5k"].get("y")), abs=5)
    assert float(labels["7k"].get("y")) < float(labels["1k"].get("y"))
