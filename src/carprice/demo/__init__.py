"""A synthetic car market, for the demo, the tests and the benchmarks."""

from carprice.demo.scenario import DemoSources, open_demo_sources

__all__ = ["DemoSources", "open_demo_sources"]
