//! Parses what `list` prints: `ID STATE [address=…] [machine_type=…] [node=…]` on each line.

use dronekeeper_api::{
    DroneId, Listing, Machine, MachineState, ReadError, Time, excerpt, is_address, is_plain_name,
    normalise_text,
};

/// One bad line makes the whole listing fail. Skipping the line would make its machine seem gone.
pub(crate) fn parse(output: &str, began: Time) -> Result<Listing, ReadError> {
    let mut listing = Listing { began, ..Listing::default() };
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
                Some(("address" | "machine_type" | "node", "")) => {}
                Some(("address", value)) if is_address(value) => {
                    machine.address = Some(value.into())
                }
                Some(("node", value)) if is_plain_name(value) => machine.node = Some(value.into()),
                Some(("machine_type", value)) => machine.machine_type = Some(value.into()),
                Some(("address" | "node", _)) => return Err(bad("that is not one host")),
                _ => {
                    return Err(bad("only address=, machine_type= and node= may follow the state"));
                }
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
        let output = "\u{feff}# id state\r\n\r\n  a-0000000001\tRUNNING address=fd00::1 node=n1 machine_type=m1.large\r\n\
                      a-0000000002 booting address=\nlogin running";
        let listing = parse(output, Time::default()).unwrap();
        let first = Machine {
            address: Some("fd00::1".into()),
            node: Some("n1".into()),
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
