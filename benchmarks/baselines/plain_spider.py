"""The crawl baseline: a plain Scrapy spider that commits each item through SQLAlchemy."""

import json
import os
import re
from typing import ClassVar

import psycopg2
import scrapy
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


class Base(DeclarativeBase):
    pass


class PlainAd(Base):
    __tablename__ = "plain_ads"
    __table_args__: ClassVar = {"schema": "carprice"}

    source_id: Mapped[str] = mapped_column(primary_key=True)
    url: Mapped[str]
    title: Mapped[str]
    make: Mapped[str]
    model: Mapped[str]
    year: Mapped[int]
    odometer_km: Mapped[int]
    price: Mapped[int]


class CommitPerItemPipeline:
    def open_spider(self):
        url = os.environ["CARPRICE_DATABASE_URL"]
        engine = create_engine("postgresql+psycopg2://", creator=lambda: psycopg2.connect(url))
        Base.metadata.create_all(engine)
        self.session = Session(engine)

    def process_item(self, item):
        self.session.add(PlainAd(**item))
        self.session.commit()
        return item


def build_item(url, title, facts, price_text):
    make, model = title.split()[:2]
    year, odometer_km, price = (int(re.sub(r"\D", "", text)) for text in (*facts[:2], price_text))
    numbers = {"year": year, "odometer_km": odometer_km, "price": price}
    return {"source_id": url.rpartition("/")[2], "url": url, "title": title, "make": make, "model": model, **numbers}


class PlainSpider(scrapy.Spider):
    name = "plain"
    custom_settings: ClassVar = {
        "ITEM_PIPELINES": {CommitPerItemPipeline: 300},
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
    }

    async def start(self):
        callbacks = {"state": self.parse_state, "cards": self.parse_cards, "plain-ad-pages": self.parse_cards}
        yield scrapy.Request(self.url, callbacks.get(self.site))

    def parse_state(self, response):
        search = json.loads(response.css("#__NEXT_DATA__::text").get())["props"]["pageProps"]["search"]
        if search["next"]:
            yield response.follow(search["next"], self.parse_state)
        for car in search["items"]:
            fields = {name: car[name] for name in ("title", "make", "model", "year", "price")}
            yield fields | {"source_id": car["id"], "url": response.urljoin(car["url"]), "odometer_km": car["mileage"]}

    def parse_cards(self, response):
        if next_url := response.css('a[rel="next"]::attr(href)').get():
            yield response.follow(next_url, self.parse_cards)
        for card in response.css("li.x1"):
            url = response.urljoin(card.css("a::attr(href)").get())
            if facts := card.css("ul li::text").getall():
                yield build_item(url, card.css("h2::text").get(), facts, card.css(".x2::text").get())
            else:
                yield scrapy.Request(url, self.parse_detail)

    def parse_detail(self, response):
        facts = response.css("dd::text").getall()
        yield build_item(response.url, response.css("h1::text").get(), facts, response.css(".x2::text").get())

    def parse(self, response):
        document = json.loads(response.css('script[type="application/ld+json"]::text').get())
        if next_url := response.css('link[rel="next"]::attr(href)').get():
            yield response.follow(next_url)
        is_result_page = "itemListElement" in document
        cars = [entry["item"] for entry in document["itemListElement"]] if is_result_page else [document]
        for car in cars:
            if "brand" not in car:
                yield response.follow(car["url"])
                continue
            yield {
                "source_id": car["sku"],
                "url": response.urljoin(car["url"]),
                "title": car["name"],
                "make": car["brand"]["name"],
                "model": car["model"],
                "year": car["vehicleModelDate"],
                "odometer_km": car["mileageFromOdometer"]["value"],
                "price": car["offers"]["price"],
            }
