//! Writes the TypeScript workload: four layers of ten projects on one base project, each built by `tsc`.

use std::collections::BTreeMap;
use std::fs;

use serde_json::json;

use crate::support::{Workspace, tools};
use crate::workload::GIT_IGNORE;

pub const BASE: &str = "p-base";
pub const PROJECT_COUNT: usize = 1 + LAYER_COUNT * LAYER_WIDTH;

const LAYER_COUNT: usize = 4;
const LAYER_WIDTH: usize = 10;
const MODULE_COUNT: usize = 8;

/// All that the cases change in the base project's code.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BaseVersion {
    /// A number in the body of a function.
    pub body: usize,
    pub has_new_export: bool,
}

/// The text of each file that `tsc` has emitted, by its path.
pub type Outputs = BTreeMap<String, String>;

/// Each project depends on the base, and on three in the layer below.
pub fn graph() -> Vec<(String, Vec<String>)> {
    let name = |layer: usize, index: usize| format!("p{layer}-{}", index % LAYER_WIDTH);
    let mut graph = vec![(BASE.to_owned(), Vec::new())];
    for layer in 0..LAYER_COUNT {
        for index in 0..LAYER_WIDTH {
            let mut below = vec![BASE.to_owned()];
            if layer > 0 {
                below.extend([0, 1, 3].map(|offset| name(layer - 1, index + offset)));
            }
            graph.push((name(layer, index), below));
        }
    }
    graph
}

/// Installed, and not yet committed.
pub fn create(uses_rushs_cache: bool) -> Workspace {
    let edges: Vec<_> = graph()
        .iter()
        .map(|(name, below)| format!("{name} -> {}", below.join(" ")))
        .collect();
    let builder = Workspace::builder(&edges.join(",")).scripts("build", "tsc");
    let builder = if uses_rushs_cache { builder.cache(true) } else { builder };
    let workspace = builder.file(".gitignore", GIT_IGNORE).create();

    let options = json!({ "target": "es2022", "module": "node16", "strict": true, "declaration": true,
                          "skipLibCheck": true, "types": [], "rootDir": "src", "outDir": "lib" });
    for (name, below) in graph() {
        workspace.remove(format!("{name}/src/main.txt"));
        workspace.write(format!("{name}/README.md"), format!("# {name}\n"));
        let tsconfig = json!({ "compilerOptions": options, "include": ["src"] });
        workspace.write(format!("{name}/tsconfig.json"), tsconfig.to_string());
        workspace.edit_json(&format!("{name}/package.json"), |package| {
            package["main"] = "lib/index.js".into()
        });
        if uses_rushs_cache {
            let settings = json!({ "operationSettings": [{ "operationName": "build", "outputFolderNames": ["lib"] }] });
            workspace.write(format!("{name}/config/rush-project.json"), settings.to_string());
        }
        write_modules(&workspace, &name, &below);
    }
    write_base(&workspace, BaseVersion::default());
    install(&workspace);
    workspace
}

/// Makes the links that pnpm would.
pub fn install(workspace: &Workspace) {
    for (name, below) in graph() {
        workspace.link(
            &format!("{name}/node_modules/.bin/tsc"),
            tools::builders().join(".bin/tsc"),
        );
        for dependency in below {
            workspace.link(
                &format!("{name}/node_modules/{dependency}"),
                format!("../../{dependency}"),
            );
        }
    }
}

fn write_modules(workspace: &Workspace, name: &str, below: &[String]) {
    let mut imports = String::new();
    let mut value = "text.length".to_owned();
    for (index, dependency) in below.iter().enumerate() {
        imports += &format!("import {{ weigh as weigh{index} }} from '{dependency}';\n");
        value += &format!(" + weigh{index}(text)");
    }
    let mut index = format!("{imports}export function weigh(text: string): number {{\n  return {value};\n}}\n");
    for module in 0..MODULE_COUNT {
        index += &format!("export * from './store{module}';\n");
        workspace.write(format!("{name}/src/store{module}.ts"), store_module(module));
    }
    if name == BASE {
        index += "export * from './edited';\n";
    }
    workspace.write(format!("{name}/src/index.ts"), index);
}

fn store_module(number: usize) -> String {
    format!(
        "export interface Item{number}<T> {{
  readonly key: string;
  value: T;
  tags?: ReadonlySet<string>;
}}

export class Store{number}<T> {{
  private readonly items = new Map<string, Item{number}<T>>();

  add(item: Item{number}<T>): this {{
    this.items.set(item.key, item);
    return this;
  }}

  async select<U>(tag: string, convert: (value: T) => Promise<U>): Promise<Record<string, U>> {{
    const tagged = [...this.items.values()].filter((item) => item.tags?.has(tag));
    const pairs = await Promise.all(tagged.map(async (item) => [item.key, await convert(item.value)] as const));
    return Object.fromEntries(pairs);
  }}
}}
"
    )
}

pub fn write_base(workspace: &Workspace, version: BaseVersion) {
    let mut text = format!("export function limit(): number {{\n  return {};\n}}\n", version.body);
    if version.has_new_export {
        text += "export const isNew = true;\n";
    }
    workspace.write(format!("{BASE}/src/edited.ts"), text);
}

pub fn outputs(workspace: &Workspace) -> Outputs {
    let mut outputs = Outputs::new();
    for (name, _) in graph() {
        for file in fs::read_dir(workspace.path(format!("{name}/lib"))).unwrap() {
            let path = format!("{name}/lib/{}", file.unwrap().file_name().display());
            if !path.ends_with(".tsbuildinfo") {
                outputs.insert(path.clone(), workspace.read(&path));
            }
        }
    }
    outputs
}
