"""OpenTelemetry spans become a recording."""
