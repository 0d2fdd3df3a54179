//! `report`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::{Call, out};
use crate::model::Result;
use crate::report::Format;
use crate::service::report;

#[derive(Args)]
pub struct Report {
    /// The loop's number [default: the last loop]
    #[arg(value_name = "LOOP")]
    number: Option<i64>,
    /// The format [default: markdown, or what a file's name ends in]
    #[arg(short, long, value_enum, conflicts_with = "json")]
    format: Option<Named>,
    /// Write to this file, and not to stdout; may be given again
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Named {
    #[value(alias = "md")]
    Markdown,
    Json,
    Junit,
    Html,
}

impl Call {
    pub(super) fn report(&self, args: Report) -> Result<()> {
        let asked = args.format.or(self.json.then_some(Named::Json)).map(|it| match it {
            Named::Markdown => Format::Markdown,
            Named::Json => Format::Json,
            Named::Junit => Format::Junit,
            Named::Html => Format::Html,
        });
        let formats = args.output.iter().map(|it| asked.map_or_else(|| report::format_of(it), Ok));
        let formats = formats.collect::<Result<Vec<_>>>()?;
        let gathered = report::gather(&self.project()?, args.number)?;
        for (path, format) in args.output.iter().zip(formats) {
            report::save(&gathered, format, &self.folder.join(path))?;
        }
        let shown = asked.unwrap_or(Format::Markdown);
        if shown == Format::Markdown {
            report::summarise_step(&gathered)?;
        }
        if args.output.is_empty() { out::bytes(gathered.render(shown).as_bytes()) } else { Ok(()) }
    }
}
