"""What the demo's start form offers."""

EXAMPLE_PROMPTS = (
    "The keyboard from order A-1001 arrived broken. Please refund it.",
    "Are A100 and B200 in stock? And what is 2.5 m in cm?",
    "Please cancel order A-1008 and email me to confirm.",
    "Refund $15 on order A-1009, as the chair came scratched.",
    "What is the status of order B-2001?",
)
