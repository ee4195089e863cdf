from datetime import timedelta

from tests.support.dealer_imports import DAY, generate_ads, import_ads, retrain_test_market


def test_depreciation_page_matches_the_api_for_each_query_and_after_a_retrain(client, engine, tmp_path):
    ads = generate_ads(300)
    name = " ".join(ads.value_counts(["make", "model"]).index[0])

    def assert_page_matches_api(**terms):
        query = {"model": name, **terms}
        [model] = client.get("/api/depreciation", params=query).json()["models"]
        values = [point["value"] for point in model["by_age"]]
        html = client.get("/depreciation", params=query).text
        assert values
        assert all(f"${value:,}" in html for value in values)
        return values

    import_ads(engine, tmp_path, ads)
    retrain_test_market(engine)
    first_values = assert_page_matches_api()
    assert assert_page_matches_api(yearly_distance="9000") != first_values

    import_ads(engine, tmp_path, ads.assign(price=ads["price"] * 9 // 10), as_of=DAY + timedelta(days=1))
    retrain_test_market(engine)

    assert assert_page_matches_api() != first_values
