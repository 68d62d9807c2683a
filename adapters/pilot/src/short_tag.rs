//! A tag in 15 characters, for a host that keeps only the start of a job's name, as PBS does.
//! Without it, a pilot whose full tag is cut short would never be listed, and so never be ended.
//!
//! The short tag is a `d`, followed by a digest of the mark and the site, and then the drone's
//! number, both in base 32.

use dronekeeper_api::{DroneId, Mark, digest};

const RADIX: u32 = 32;
const BITS_OF_A_DIGIT: u32 = RADIX.ilog2();
const DIGEST_DIGITS: u32 = 6;
/// Enough for the 40 bits of a drone's number.
const NUMBER_DIGITS: u32 = 8;

/// The start of a job's name. It identifies the owner and the drone, even if the rest is cut off.
pub fn short_tag(mark: &Mark, site: &str, drone: &DroneId) -> String {
    owner(mark, site) + &digits(drone.number(), NUMBER_DIGITS)
}

/// If `name` begins with a short tag of `owner`, returns that tag's drone and the rest of the name.
pub(crate) fn split<'a>(name: &'a str, owner: &str, site: &str) -> Option<(DroneId, &'a str)> {
    let (number, rest) = name.strip_prefix(owner)?.split_at_checked(NUMBER_DIGITS as usize)?;
    let drone = DroneId::new(site, u64::from_str_radix(number, RADIX).ok()?);
    Some((drone, rest.trim_start_matches('/')))
}

/// How the short tags of all the site's pilots begin.
pub(crate) fn owner(mark: &Mark, site: &str) -> String {
    // Use the digest's high bits, as only they depend on all of the text.
    format!("d{}", digits(digest(&mark.prefix(site)) >> 32, DIGEST_DIGITS))
}

/// The last `count` digits of `number`.
fn digits(number: u64, count: u32) -> String {
    let digit =
        |place| char::from_digit((number >> (place * BITS_OF_A_DIGIT)) as u32 % RADIX, RADIX);
    (0..count).rev().filter_map(digit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_drone_back_to_its_own_manager_and_site_alone() {
        let mark = |manager: &str| Mark { manager: manager.into(), cluster: "lab".into() };
        for number in [0, 31, 0x12_3456_789a, u64::MAX] {
            let drone = DroneId::new("Hpc1", number);
            let tag = short_tag(&mark("a"), "Hpc1", &drone);
            let read = |manager, site| split(&tag, &owner(&mark(manager), site), site);
            assert_eq!((tag.len(), read("a", "Hpc1")), (15, Some((drone, ""))));
            assert_eq!((read("b", "Hpc1"), read("a", "Hpc2")), (None, None));
        }
    }
}
