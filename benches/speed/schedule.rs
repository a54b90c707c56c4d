//! A graph on which the order of starts decides the total time: many chains of short scripts, and one long script that
//! nothing depends on.

use crate::contender::Tool;
use crate::options::Options;
use crate::report::print_case;
use crate::support::{Random, Workspace};
use crate::timing::{Samples, cores, in_turn, time_with_output};

pub fn run(options: &Options) {
    println!("\n== Uneven durations");
    let mut random = Random::new(3);
    let mut chain = |chain| {
        let links = 0..random.range(2..5);
        links
            .map(|link| (format!("p{chain}-{link}"), random.range(20..200)))
            .collect::<Vec<_>>()
    };
    let mut chains: Vec<_> = (0..6 * cores()).map(&mut chain).collect();
    let length = |chain: &Vec<(String, usize)>| chain.iter().map(|(_, milliseconds)| milliseconds).sum::<usize>();
    chains.push(vec![(
        "long".to_owned(),
        chains.iter().map(length).sum::<usize>() / cores(),
    )]);
    let work = chains.iter().map(length).sum::<usize>();
    let lower_bound = chains.iter().map(length).max().unwrap().max(work / cores());

    let links = |chain: &Vec<(String, usize)>| {
        chain
            .iter()
            .map(|(name, _)| name.as_str())
            .collect::<Vec<_>>()
            .join("->")
    };
    let mut builder = Workspace::builder(&chains.iter().map(links).collect::<Vec<_>>().join(","));
    let projects = chains.concat();
    for (name, milliseconds) in &projects {
        let script = format!("sleep {} && echo >> ../../ran", *milliseconds as f64 / 1e3);
        builder = builder.script(name, "build", &script);
    }
    let workspaces = [builder.clone().create(), builder.create()];
    let rebuild = |subject: usize| {
        let workspace = &workspaces[subject];
        let mut command = if subject == 0 {
            workspace.client("rebuild")
        } else {
            workspace.native_rush("rebuild")
        };
        workspace.write("../ran", "");
        let (milliseconds, _) = time_with_output(&mut command, &workspace.base().join("output"));
        assert_eq!(workspace.read("../ran").len(), projects.len());
        milliseconds
    };

    // The first run records the durations that the later ones are scheduled by.
    let mut samples = vec![Samples::new(vec![lower_bound as f64]), Samples::new(vec![rebuild(0)])];
    let has_native = Tool::Rush { cache: false }.program(options, projects.len()).is_some();
    samples.extend(in_turn(if has_native { &[3, 3] } else { &[3] }, rebuild));
    let names = ["lower bound", "rushd, first run", "rushd", "Rush"];
    print_case(&format!("Rebuild of {} projects", projects.len()), &names, &samples);
}
