//! Parses what `list` prints: `ID STATE [address=…] [machine_type=…] [node=…] [ends_at=…]` on each line.

use dronekeeper_api::{
    DroneId, Listing, Machine, MachineState, ReadError, Time, excerpt, is_address, is_plain_name,
    long_list, normalise_text,
};

const NO_TIME: &str = "ends_at= takes a time with its zone, such as 2026-03-01T08:00:00Z";
const NO_KEY: &str = "only address=, machine_type=, node= and ends_at= may follow the state";

/// One bad line makes the whole listing fail. Skipping the line would make its machine seem gone.
pub(crate) fn parse(output: &str, began: Time) -> Result<Listing, ReadError> {
    let mut listing =
        Listing { began, machines: long_list(output.lines().count()), ..Listing::default() };
    for (index, line) in normalise_text(output).lines().enumerate() {
        let mut words = line.split_whitespace();
        let Some(id) = words.next().filter(|id| !id.starts_with('#')) else { continue };
        let bad = |what| {
            ReadError::Unreadable(format!(
                "line {} of `list` ({}): {what}",
                index + 1,
                excerpt(line)
            ))
        };
        let state = match words.next().unwrap_or_default().to_ascii_lowercase().as_str() {
            "booting" => MachineState::Booting,
            "running" => MachineState::Running,
            "stopped" => MachineState::Stopped,
            "error" => MachineState::Error,
            _ => return Err(bad("the state must be booting, running, stopped or error")),
        };
        let Some(drone) = DroneId::parse(id) else {
            listing.strangers.push(id.into());
            continue;
        };
        let mut machine = Machine::new(drone, state);
        for word in words {
            match word.split_once('=') {
                // An empty value is ignored: a script prints that for a variable that is not set
                // yet.
                Some(("address" | "machine_type" | "node" | "ends_at", "")) => {}
                Some(("address", value)) if is_address(value) => {
                    machine.address = Some(value.into())
                }
                Some(("node", value)) if is_plain_name(value) => machine.node = Some(value.into()),
                Some(("machine_type", value)) => machine.machine_type = Some(value.into()),
                Some(("ends_at", value)) => {
                    let time = Time::parse(value);
                    machine.notice = Some(time.ok_or_else(|| bad(NO_TIME))?);
                }
                Some(("address" | "node", _)) => return Err(bad("that is not one host")),
                _ => return Err(bad(NO_KEY)),
            }
        }
        listing.machines.push(machine);
    }
    Ok(listing)
}

/// Asserts that, whatever `list` prints, no parsed name or address could be mistaken for a host
/// list or an option.
#[cfg(any(test, fuzzing))]
#[cfg_attr(test, expect(unreachable_pub))]
pub fn fuzz(output: &str) {
    for machine in parse(output, Time::default()).unwrap_or_default().machines {
        assert!(
            machine.node.iter().chain([machine.drone.as_name()]).all(|name| is_plain_name(name))
        );
        assert!(machine.address.is_none_or(|address| is_address(&address)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_as_scripts_print_it() {
        let output = "\u{feff}# id state\r\n\r\n  a-0000000001\tRUNNING address=fd00::1 node=n1 machine_type=m1.large \
                      ends_at=1970-01-01T01:01:00.5+01:00\r\n\
                      a-0000000002 booting address= ends_at=\nlogin running";
        let listing = parse(output, Time::default()).unwrap();
        let first = Machine {
            address: Some("fd00::1".into()),
            node: Some("n1".into()),
            notice: Some(Time::from_millis(60_500)),
            machine_type: Some("m1.large".into()),
            ..Machine::new(DroneId::new("a", 1), MachineState::Running)
        };
        assert_eq!(
            listing.machines,
            [first, Machine::new(DroneId::new("a", 2), MachineState::Booting)]
        );
        assert_eq!(listing.strangers, ["login"]);
    }

    #[test]
    fn one_bad_line_spoils_the_listing() {
        for line in [
            "a-0000000002",
            "a-0000000002 up",
            "a-0000000002 running node=n[1-9]",
            "a-0000000002 running adress=x",
            "a-0000000002 running ends_at=2026-03-01T08:00:00",
            "a-0000000002 running ends_at=1772352000",
        ] {
            let error =
                parse(&format!("a-0000000001 running\n{line}"), Time::default()).unwrap_err();
            assert!(error.to_string().contains("line 2"), "{error}");
        }
    }

    proptest::proptest! {
        #[test]
        fn any_listing_is_read_safely(output in "(a-000000000[0-9x] (running|up)( (node|address)=[a,\\[$:-]{0,3})*\n){0,4}") {
            fuzz(&output);
        }
    }
}
