//! Reading Slurm, from recordings that stand-ins for its commands play back.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::{Project, column, repository, wait_until};

const CONFIG: &str = "name: test\nbatch_system: {type: slurm}\ndemand: {type: utilisation}\n";
const RECORDED: &str = "NodeList NodeHost NodeAddr Partition StateLong StateComplete CPUsState AllocMem \
                        Memory Features Gres GresUsed Comment Extra Reason";

/// Prints the fields that `--Format` asks for, from a table with the columns in `$columns`.
const PLAY_BACK: &str = r#"
    for option; do [[ $option == --Format=* ]] && format=${option#*=}; done
    awk -F '\t' -v format="$format" -v columns="$columns" '
        BEGIN { for (i = split(columns, names, " "); i; i--) at[names[i]] = i; count = split(format, fields, ",") }
        { for (i = 1; i <= count; i++) { split(fields[i], part, ":"); printf "%s%s", part[1] in at ? $at[part[1]] : "N/A", part[2] }
          print "" }' "$table""#;

fn fixture(name: &str) -> String {
    std::fs::read_to_string(repository("tests/fixtures/slurm").join(name)).unwrap()
}

fn stand_in(config: &str) -> Project {
    let project = Project::new(config);
    project.script("bin/scontrol", "echo 'ClusterName = lab'");
    project.script("bin/sinfo", &format!("table=nodes columns='{RECORDED}' {PLAY_BACK}"));
    let version = "[[ $1 == --version ]] && exec echo slurm 22.05.8";
    project.script(
        "bin/squeue",
        &format!("{version}\ntable=jobs columns='State NodeList' {PLAY_BACK}"),
    );
    project.write("jobs", "");
    project
}

/// The recording's delimiter also stands, between spaces, in its free text.
fn with_tabs(recording: &str) -> String {
    recording.replace('|', "\t").replace(" \t ", " | ")
}

fn nodes_by_name(project: &Project) -> BTreeMap<String, Value> {
    let nodes = project.json(&["nodes"])["nodes"].as_array().unwrap().clone();
    nodes.into_iter().map(|node| (node["name"].as_str().unwrap().to_owned(), node)).collect()
}

#[test]
fn every_recorded_node_is_read_rightly() {
    let same = [
        (
            "available",
            "alloc compl gpu idle longfeat maintbusy mixcompl mixed multi node-with-a-very-long-name-01 nofeat pdpending planned rebootreq resvbusy shareda sharedb twopart",
        ),
        ("draining", "draining failing pdasap"),
        ("drained", "drained fail inval"),
        ("not_available", "cloudup maint never pdown rebooting resv"),
    ];
    let moments: [(&str, &[(&str, &str)]); 2] = [
        (
            "t1",
            &[
                ("available", "busydead idledead"),
                ("draining", "draindead"),
                ("not_available", "down downdead"),
            ],
        ),
        ("t3", &[("available", "down"), ("drained", "busydead downdead draindead idledead")]),
    ];
    for (moment, changing) in moments {
        let project = stand_in(CONFIG);
        project.write("nodes", with_tabs(&fixture(&format!("sinfo-delimited-{moment}.txt"))));
        let nodes = nodes_by_name(&project);

        let expected = same
            .iter()
            .chain(changing)
            .flat_map(|(status, names)| names.split(' ').map(move |name| (name, *status)));
        let found =
            nodes.iter().map(|(name, node)| (name.as_str(), node["status"].as_str().unwrap()));
        assert_eq!(found.collect::<BTreeMap<_, _>>(), expected.collect(), "{moment}");

        let truth = fixture(&format!("squeue-truth-{moment}.txt"));
        let with_jobs: BTreeSet<&str> = truth
            .lines()
            .filter_map(|job| job.split('|').nth(3))
            .filter(|node| !node.is_empty())
            .collect();
        let busy =
            nodes.iter().filter(|(_, node)| node["busy"] == true).map(|(name, _)| name.as_str());
        assert_eq!(busy.collect::<BTreeSet<_>>(), with_jobs, "{moment}");

        let ratios = |name: &str| json!([nodes[name]["allocation"], nodes[name]["utilisation"]]);
        assert_eq!(
            ["alloc", "draining", "gpu", "compl"].map(ratios),
            [json!([1.0, 1.0]), json!([0.25, 0.25]), json!([1.0, 0.025]), json!([0.0, 0.0])]
        );
        assert_eq!(nodes["draining"]["reason"], "lease ends | see ticket 42");
        assert_eq!(nodes["twopart"]["partitions"], json!(["main", "second"]));
        assert_eq!(nodes["multi"]["features"], json!(["u-multi", "avx2"]));

        project.write("dronekeeper.yaml", CONFIG.replace("slurm}", "slurm, ratios: [cpu]}"));
        assert_eq!(nodes_by_name(&project)["gpu"]["utilisation"], 0.25);
    }
}

#[test]
fn a_missing_number_is_unknown_and_outside_text_cannot_steer_the_terminal() {
    let project = stand_in(CONFIG);
    let rows = "a|a|a|p|idle|idle|N/A|N/A|N/A|(null)|(null)|N/A|||\u{1b}[2J\u{202e}gone\nb|b|b|p|idle|idle|0/4/0/4|N/A|8|x|(null)|gpu:0|||none\n";
    project.write("nodes", with_tabs(rows));
    let nodes = nodes_by_name(&project);
    assert_eq!(
        json!([nodes["a"]["allocation"], nodes["a"]["busy"], nodes["b"]["allocation"]]),
        json!([null, true, 0.0])
    );
    assert!(!project.stdout(&["nodes"]).contains(['\u{1b}', '\u{202e}']));

    project.script("bin/sinfo", "echo 'Unable to contact slurm controller' >&2; exit 1");
    assert!(project.failure(&["nodes"], 1).contains("Unable to contact slurm controller"));
}

#[test]
fn no_state_word_ends_a_busy_node() {
    let words = fixture("statelong-words.txt") + "hibernating\n";
    let site = "interval: 20ms\ntimeouts: {join: 100ms, lost: 100ms, held: 100ms}\n\
                sites: {s: {type: command, launch: /bin/false, list: [cat, machines], terminate: ./end, \
                machine_types: {t: {cores: 4, memory: 4GiB}}}}";
    let project = stand_in(&(CONFIG.replace("utilisation", "utilisation, max_cores: 0") + site));
    project
        .script("end", "echo $DRONE_ID >>ended; flock machines.lock sed -i /$DRONE_ID/d machines");

    // Each word alone, and beside a drain of ours; with the job shown by sinfo, and only by squeue.
    let (mut nodes, mut jobs, mut machines) = (Vec::new(), String::new(), String::new());
    let mut add = |word: &str, complete: &str, cpus: &str, has_job: bool| {
        let id = format!("s-{:010x}", nodes.len());
        nodes.push(format!(
            "{id}|h|a|p|{word}|{complete}|{cpus}|0|4000|(null)|(null)|gpu:0|||dronekeeper test: x\n"
        ));
        machines += &format!("{id} running\n");
        jobs += &if has_job { format!("SUSPENDED\t{id}\n") } else { String::new() };
    };
    add("drained", "idle+drain", "0/0/4/4", false);
    for word in words.lines() {
        for complete in ["N/A", "idle+drain"] {
            add(word, complete, "1/0/3/4", false);
            add(word, complete, "0/0/4/4", true);
        }
    }
    project.write("nodes", with_tabs(&nodes.concat()));
    project.write("jobs", jobs);
    project.write("machines", machines);
    project.script("bin/cat", "echo >>listings; exec /bin/cat \"$@\"");

    let _manager = project.start();
    wait_until("the one idle node has been ended", || !project.read("ended").is_empty());
    let goal = project.read("listings").len() + 100;
    wait_until("every time-out has passed many times", || project.read("listings").len() > goal);
    assert_eq!(project.read("ended"), "s-0000000000\n");
    let states = column(&project.json(&["status"])["drones"], "state");
    assert!(
        states.iter().filter(|state| *state == "draining").count() > nodes.len() * 3 / 4,
        "they are all unwanted"
    );
}

const SITE: &str = "interval: 20ms\nsites: {s: {type: command, launch: /bin/false, list: ./list, terminate: /bin/false, \
                    machine_types: {t: {cores: 4, memory: 4GiB}}}}\n";

#[test]
fn nodes_are_addressed_by_their_whole_name_and_ambiguity_is_reported() {
    let project = stand_in(&(CONFIG.replace("utilisation", "utilisation, max_cores: 0") + SITE));
    project.script(
        "bin/scontrol",
        "echo 'ClusterName = lab'; [ $1 != update ] || printf '%s\\n' \"$@\" >>updates",
    );
    project.script("list", "printf 's-000000000%s running\\n' 1 2 3");
    let long = "n".repeat(63);
    let row = |name: &str, features: &str| {
        format!("{name}|host|a|p|idle|idle|0/4/0/4|0|4000|{features}|(null)|gpu:0|||none\n")
    };
    let rows = [
        row(&long, "avx2,s-0000000001,big"),
        row("a", "s-0000000002"),
        row("b", "s-0000000002"),
        row("ALL", "s-0000000003"),
        row("x,$(oops)", "s-00000000011,`oops`"),
    ];
    project.write("nodes", with_tabs(&rows.concat()));
    let _manager = project.start();
    wait_until("the doubts are reported", || {
        project.has_alarm("ambiguous") && project.has_alarm("action")
    });
    wait_until("the plain one is drained", || project.read("updates").lines().count() >= 4);
    let updates = project.read("updates");
    let named: BTreeSet<&str> =
        updates.lines().filter_map(|key| key.strip_prefix("NodeName=")).collect();
    assert_eq!(named, BTreeSet::from([long.as_str()]));
}

#[test]
fn a_hanging_or_failing_sinfo_is_marked_stale_and_spared_while_sites_keep_their_pace() {
    for (sinfo, cause) in
        [("sleep 600", "sinfo was killed after 1s"), ("exit 1", "sinfo exited with 1")]
    {
        let project = stand_in(&format!("{CONFIG}{SITE}timeouts: {{command: 1s}}"));
        project.script("bin/sinfo", &format!("echo >>reads; {sinfo}"));
        project.script("list", "echo >>listings");
        let _manager = project.start();
        wait_until("the cause shows", || project.stdout(&["status"]).contains(cause));
        wait_until("the site has been listed often", || project.read("listings").len() >= 100);
        assert!(project.read("reads").len() < 20, "{} reads", project.read("reads").len());
    }
}

#[test]
fn a_new_drone_takes_over_the_node_of_one_that_has_vanished() {
    let project = stand_in(&format!("{CONFIG}{SITE}timeouts: {{lost: 200ms}}"));
    project.script(
        "bin/scontrol",
        "echo 'ClusterName = lab'; [[ $1 != update && $1 != delete ]] || echo \"$@\" >>changes",
    );
    project.script("list", "cat machines");
    project.write(
        "nodes",
        with_tabs("n1|n1|a|p|allocated|allocated|4/0/0/4|4000|4000|x|(null)|gpu:0|||none\n"),
    );
    project.write("machines", "s-0000000001 running node=n1");
    let _manager = project.start();
    wait_until("the first serves", || project.count("available") == 1);
    project.write("machines", "s-0000000002 running node=n1");
    wait_until("only the second is left", || {
        project.drones() == [("s-0000000002".to_owned(), "available".to_owned())]
    });
    assert_eq!(project.read("changes"), "");
}
