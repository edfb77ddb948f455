"""`explain`: from "it differs" to the op, the line, the setting and a verified fix."""
