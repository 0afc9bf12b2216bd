"""For envelopes."""


class Doubler:
    def initialize(self, context):
        pass

    def handle(self, data, context):
        return [[2 * value for value in (row["data"] if isinstance(row, dict) else row)] for row in data]
