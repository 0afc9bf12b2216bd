GREETING = "as at the start"
