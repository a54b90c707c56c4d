//! Parses the `cacheEntryNamePattern` of build-cache.json, and names cache entries by it.

use std::fmt::Display;

use crate::base::{Result, bail};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EntryNamePattern(Vec<NamePart>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum NamePart {
    Text(String),
    Hash,
    Project,
    NormalizedProject,
    NormalizedPhase,
    TrimmedPhase,
}

impl EntryNamePattern {
    pub fn parse(pattern: &str) -> Result<Self> {
        let mut parts = Vec::new();
        let mut rest = pattern;
        while let Some((text, opened)) = rest.split_once('[') {
            let Some((token, after)) = opened.split_once(']') else {
                bail!("a \"[\" is not closed");
            };
            parts.push(NamePart::text(text)?);
            parts.push(NamePart::token(token)?);
            rest = after;
        }
        parts.push(NamePart::text(rest)?);

        if pattern.starts_with('/') || !parts.contains(&NamePart::Hash) {
            bail!("it must contain [hash] and must not start with \"/\"");
        }
        Ok(Self(parts))
    }

    pub fn expand(&self, hash: impl Display, project_name: &str, phase_name: &str) -> String {
        let expand_part = |part: &NamePart| match part {
            NamePart::Text(text) => text.clone(),
            NamePart::Hash => hash.to_string(),
            NamePart::Project => project_name.to_owned(),
            NamePart::NormalizedProject => project_name.replacen('@', "", 1).replace('+', "++").replace('/', "+"),
            NamePart::NormalizedPhase => phase_name.replace(':', "_"),
            NamePart::TrimmedPhase => phase_name.strip_prefix("_phase:").unwrap_or(phase_name).to_owned(),
        };
        self.0.iter().map(expand_part).collect()
    }
}

impl NamePart {
    fn text(text: &str) -> Result<Self> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_/".contains(&byte);
        if !text.bytes().all(is_allowed) {
            bail!("outside its tokens it may hold only letters, digits, \"-\", \"_\" and \"/\"");
        }
        Ok(Self::Text(text.to_owned()))
    }

    fn token(token: &str) -> Result<Self> {
        match token {
            "hash" => Ok(Self::Hash),
            "projectName" => Ok(Self::Project),
            "projectName:normalize" => Ok(Self::NormalizedProject),
            "phaseName:normalize" => Ok(Self::NormalizedPhase),
            "phaseName:trimPrefix" => Ok(Self::TrimmedPhase),
            "os" => Self::text(std::env::consts::OS),
            "arch" => Self::text(node_architecture()),
            _ => bail!("[{token}] is not a token"),
        }
    }
}

/// The name that Node's `process.arch` has for this machine.
fn node_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "x64",
        "x86" => "ia32",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64",
        "loongarch64" => "loong64",
        same => same,
    }
}
