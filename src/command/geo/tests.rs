use super::cell::Point;
use super::shape::Shape;
use crate::engine::testing::TestEngine;

fn capitals() -> TestEngine {
    let mut db = TestEngine::new();
    db.run("GEOADD g 2.3522 48.8566 paris -0.1276 51.5072 london 4.3517 50.8503 brussels").is("3");
    db
}

#[test]
fn a_place_has_the_score_and_digits_of_redis() {
    let mut db = capitals();
    db.run("ZSCORE g paris").is("3663832779122514");
    db.run("GEOPOS g paris rome").is("[[2.35219806432724 48.8565995303493] nil]");
    db.run("GEOHASH g paris").is("[u09tvw0f640]");
    db.run("GEODIST g paris london km").is("343.6268");
    db.run("GEOADD g XX CH 1 1 paris 2 2 rome").is("1");
    db.run("GEOADD g 0 86 pole").is_error("ERR invalid longitude,latitude pair 0.000000,86.000000");
}

#[test]
fn a_search_is_sorted_limited_and_stored() {
    let mut db = capitals();
    db.run("GEOSEARCH g FROMMEMBER paris BYRADIUS 400 km DESC").is("[london brussels paris]");
    db.run("GEOSEARCH g FROMMEMBER paris BYBOX 400 500 km ASC").is("[paris brussels]");
    db.run("GEORADIUS g 0 51 900 km COUNT 2 STORE near").is("2");
    db.run("ZRANGE near 0 -1").is("[london paris]");
    db.run("GEOSEARCHSTORE near missing FROMMEMBER paris BYRADIUS 1 m").is("0");
    db.run("EXISTS near").is("0");
}

#[test]
fn the_cells_of_a_search_hold_every_match() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut within = |limit: f64| (random.f64() * 2.0 - 1.0) * limit;
        let centre = Point { longitude: within(180.0), latitude: within(70.0) };
        let degrees = 10f64.powf(within(2.5) - 2.0);
        let longitude = (centre.longitude + within(degrees) + 540.0) % 360.0 - 180.0;
        let score = Point { longitude, latitude: centre.latitude + within(degrees) }.score();
        let metres = degrees * 100_000.0;
        for shape in [Shape::Circle { radius: metres }, Shape::Box { width: metres, height: 2.0 * metres }] {
            let holders = shape.cells(centre).iter().filter(|cell| cell.scores().contains(&score)).count();
            assert!(holders == 1 || shape.reach(centre, Point::from_score(score)).is_none());
        }
    }
}
