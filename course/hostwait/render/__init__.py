"""Shows traces as pictures, text, HTML or JSON. Start with timeline/display.py or report/."""
