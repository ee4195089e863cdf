"""Conversion factors into the stored units: km, kW, cc, Nm and liters per 100 km."""

KM_PER_MILE = 1.609344
# "mil" is the Scandinavian mile, and "tkm" is a thousand kilometers.
KM_PER_UNIT = {"km": 1.0, "mi": KM_PER_MILE, "mil": 10.0, "tkm": 1000.0}
KW_PER_UNIT = {"kw": 1.0, "ps": 0.73549875, "bhp": 0.74569987, "hp": 0.74569987}
CC_PER_UNIT = {"cc": 1.0, "l": 1000.0, "ci": 16.387064}
NM_PER_UNIT = {"nm": 1.0, "kgm": 9.80665, "lb-ft": 1.3558179}
# Liters per 100 km is this factor divided by the fuel economy in the unit.
FUEL_ECONOMY_FACTORS = {"km/l": 100.0, "us mpg": 235.21458, "imperial mpg": 282.48094}
