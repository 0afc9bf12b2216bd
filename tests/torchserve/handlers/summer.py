"""Keeps a sum for each sequence, which a 0 ends."""


class Summer:
    def initialize(self, context):
        self.sums = {}

    def handle(self, data, context):
        results = []
        for index, row in enumerate(data):
            key, number = context.get_sequence_id(index), int(row["body"])
            self.sums[key] = self.sums.get(key, 0) + number
            results.append(self.sums[key])
            context.set_response_header(index, context.header_key_sequence_id, key)
            if number == 0:
                context.set_response_header(index, context.header_key_sequence_end, key)
        return results
