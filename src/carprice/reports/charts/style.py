"""The colors, font and size of every chart."""

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#999933"]
TEXT_COLOR = "#1c2430"
LABEL_COLOR = "#5b6675"
GRID_COLOR = "#e6e9ee"
FONT = "Helvetica, Arial, sans-serif"
WIDTH = 360  # pixels; it fits a phone without shrinking the text
HEIGHT = 260
