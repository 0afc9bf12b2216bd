"""first, then left and right at once, then last. The request's `do` makes an op do something unusual."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import wording

from serving.pipeline import Op, WebService


@dataclass
class Basket:
    rows: np.ndarray
    bulk: np.ndarray
    do: str


class First(Op):
    def preprocess(self, input_dicts, data_id, log_id):
        given = input_dicts["@DAGExecutor"]
        do = given.get("do", "")
        if do == "raise":
            raise KeyError("no such thing")
        if do == "refuse":
            return {}, False, 77, "we are closed"
        if do == "die":
            os._exit(1)
        if do == "echo":
            return {"echo": repr(given), "ids": f"{log_id} {wording.GREETING}"}, False, None, ""
        x = given.get("x", "0")
        assert str([np.fromstring(b"A", np.uint8)[0]]) == "[65]"  # as in numpy 1
        rows = np.full((1, 13), np.float(x)) if isinstance(x, str) else x
        return {"basket": Basket(rows, np.arange(100_000), do)}, False, None, ""

    def check_jumping(self, input_data):
        return all("echo" in data for data in input_data.values())


class Priced(Op):
    def preprocess(self, input_dicts, data_id, log_id):
        self.basket = basket = input_dicts["first"]["basket"]
        basket.bulk += 1
        if basket.do == "meet":
            Path(self.name).touch()
            while not (Path("left").exists() and Path("right").exists()):
                time.sleep(0.005)
        feeds = {
            "skip": {"price": np.array([[-1.0]])},
            "narrow": {"x": basket.rows[:, :5]},
            "misname": {"y": basket.rows},
            "list": [*[{"x": basket.rows}] * 100, {"x": basket.rows * 2}],
        }
        return feeds.get(basket.do, {"x": basket.rows}), basket.do == "skip", None, ""

    def postprocess(self, input_dicts, fetch_dict, data_id, log_id):
        price = fetch_dict[-1]["price"] if isinstance(fetch_dict, list) else fetch_dict["price"]
        return {"price": price, "basket": self.basket, "data_id": data_id}, None, ""


class Dawdling(Priced):
    attempts = 0

    def process(self, feed_batch, typical_logid):
        if self.basket.do == "hang" or (self.basket.do == "hang once" and not self.attempts):
            self.attempts += self.basket.do == "hang once"
            time.sleep(600)
        return super().process(feed_batch, typical_logid)


class Last(Op):
    def preprocess(self, input_dicts, data_id, log_id):
        if "first" in input_dicts:
            return input_dicts["first"], False, None, ""
        for data in input_dicts.values():
            assert data["data_id"] == data_id and (data["basket"].bulk == np.arange(1, 100_001)).all()
        prices = {name: data["price"] for name, data in input_dicts.items()}
        do = input_dicts["left"]["basket"].do
        if do in ("arrays", "mixed"):
            return prices | ({"word": "text"} if do == "mixed" else {}), False, None, ""
        return {name: f"{price.sum():.1f}" for name, price in prices.items()}, False, None, ""


class Shop(WebService):
    def get_pipeline_response(self, read_op):
        first = First(name="first", input_ops=[read_op])
        last = Last("last", [Priced("left", [first]), Dawdling("right", [first])])
        first.set_jump_to_ops([last])
        return last


service = Shop(name="shop")
service.prepare_pipeline_config("config.yml")
service.run_service()
