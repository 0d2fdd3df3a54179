//! Any text is refused with a place, or is a workflow that can be drawn and that ends.
#![no_main]

use std::path::Path;

use cloche::workflow::{Engine, Library, Next, Workflow};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let library = Library::from_text(Path::new("/nonexistent"), Path::new("w.cloche"), text);
    let report = library.validate();
    assert!(report.diagnostics.iter().all(|it| it.line.is_some()));
    assert!(!report.to_string().contains('\x1b'));
    if let Some(Ok(workflow)) = report.workflows.first().map(|name| library.get(name)) {
        assert!(!(workflow.to_text() + &workflow.to_mermaid()).contains('\x1b'));
        run(&workflow, text.bytes().cycle().map(usize::from));
    }
});

/// `choices` picks which launch ends next, and with what result.
fn run(workflow: &Workflow, mut choices: impl Iterator<Item = usize>) {
    let mut choose = |among: usize| choices.next().unwrap_or(0) % among;
    let (mut engine, mut running) = (Engine::new(workflow, 3), Vec::new());
    loop {
        match engine.next(workflow) {
            Next::Run(launch) => running.push(launch),
            Next::End(_) => return assert!(running.is_empty()),
            Next::Wait => {
                let launch = running.swap_remove(choose(running.len()));
                let results = &workflow.step(&launch.step).expect("a launch has a step").results;
                let result = results.get(choose(results.len() + 1)).map_or("fail", String::as_str);
                engine.complete(workflow, launch.id, result);
            }
        }
    }
}
