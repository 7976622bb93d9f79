"""A Flask application whose handler does most of a request's work."""

from flask import Flask

app = Flask(__name__)


def score(number):
    return sum(digit * digit for digit in range(number % 40))


@app.route("/")
def list_products():
    return {"best": sorted(range(500), key=score)[-10:]}
