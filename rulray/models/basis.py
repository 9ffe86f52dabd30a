"""What an answer can rest on: its name in the RUL table, and the words for it."""

SENSORS, UNPROVEN, AGE, RATE, HEALTH, TREND = (
    "sensors",
    "unproven_sensors",
    "age",
    "failure_rate",
    "health",
    "trend",
)
FACTS = "age_and_facts"
BASES = {
    SENSORS: "sensors that foretold the failures of held-out units",
    UNPROVEN: "sensors that too few failures have yet confirmed",
    AGE: "age alone, since no sensor foretold more",
    FACTS: "age and the facts about each unit, since it has no readings",
    RATE: "the fleet's rate of failure alone, since neither sensors nor age foretold more",
    HEALTH: "how far each unit's sensors have strayed from its normal behaviour",
    TREND: "each unit's own trend towards a limit",
}
