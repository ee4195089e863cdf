"""A survival model of how long a car stays on offer. docs/stock.md describes the method."""
