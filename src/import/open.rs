//! Finds out what a path holds, by content and whatever its extension, and decodes it.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use bytes::Bytes;

use super::misspelling::suggesting;
use super::node_def::NodeDef;
use super::other_formats::{FORMS, keras_model, not_a_model, refuse_other_formats};
use super::proto::{GraphDef, MetaGraphDef, SavedModel, damaged, decode};
use super::storage::Storage;
use super::text;
use crate::diagnostic::{Diagnostic, join, quoted_list};

const SAVED_MODEL_FILES: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];

/// One graph of a model file.
pub struct Opened {
    pub graph: GraphDef,
    /// Empty for a bare GraphDef.
    pub meta: MetaGraphDef,
    /// The tags of each of the file's MetaGraphs.
    pub tag_sets: Vec<String>,
    /// The prefix of the checkpoint that comes with the model.
    pub checkpoint: Option<PathBuf>,
    /// The folder that holds the graph's file.
    pub folder: PathBuf,
}

enum Contents {
    Graph(GraphDef),
    MetaGraph(MetaGraphDef),
    SavedModel(SavedModel),
}

pub fn open(path: &Path, tags: Option<&[String]>, storage: &mut Storage) -> Result<Opened> {
    let mut file = if path.is_dir() { file_in_folder(path)? } else { path.to_owned() };
    let mut bytes = storage.read(&file)?;
    if let Some(entries) = storage.mount(&file, &bytes)? {
        file = file_in_archive(&file, &entries)?;
        bytes = storage.read(&file)?;
    }
    let contents = read(&bytes, &file).map_err(|error| Diagnostic::from_error("bad-model", error).in_file(&file))?;
    let folder = file.with_file_name("");
    let (metas, checkpoint) = match contents {
        Contents::Graph(_) if tags.is_some() => {
            bail!(Diagnostic::new("unknown-tags", "a GraphDef has no tags").help("leave out --tags"))
        }
        Contents::Graph(graph) => {
            return Ok(Opened { graph, meta: MetaGraphDef::default(), tag_sets: Vec::new(), checkpoint: None, folder });
        }
        // TensorFlow's saver writes PREFIX.meta beside PREFIX.index.
        Contents::MetaGraph(meta) => {
            (vec![meta], storage.has(&file.with_extension("index")).then(|| file.with_extension("")))
        }
        Contents::SavedModel(model) => (model.meta_graphs, Some(file.with_file_name("variables").join("variables"))),
    };
    let (meta, tag_sets) = with_tags(metas, tags)?;
    Ok(Opened { graph: decode(&meta.graph_def)?, meta, tag_sets, checkpoint, folder })
}

fn file_in_folder(folder: &Path) -> Result<PathBuf> {
    if let Some(file) = SAVED_MODEL_FILES.iter().map(|name| folder.join(name)).find(|file| file.is_file()) {
        return Ok(file);
    }
    if folder.join("saved_model.cpb").exists() {
        let help = "save it without `experimental_image_format`, with large constants held in variables";
        return Err(not_a_model("this SavedModel is in the chunked form, which is not supported", help));
    }
    if folder.join("model.weights.h5").exists() {
        return Err(keras_model("model folder", folder));
    }
    let children = folder.read_dir().into_iter().flatten().flatten().map(|child| child.path());
    let mut models: Vec<_> =
        children.filter(|child| SAVED_MODEL_FILES.iter().any(|name| child.join(name).is_file())).collect();
    models.sort();
    let inside = format!("the SavedModels inside it are {}", quoted_list(models.iter().map(|model| model.display())));
    let help = if models.is_empty() { FORMS } else { &inside };
    Err(not_a_model("the folder has no saved_model.pb or saved_model.pbtxt", help))
}

/// The SavedModel nearest to the top of the archive.
fn file_in_archive(archive: &Path, entries: &[&Path]) -> Result<PathBuf> {
    let is_model = |entry: &&Path| SAVED_MODEL_FILES.iter().any(|name| entry.ends_with(name));
    let mut models: Vec<&Path> = entries.iter().copied().filter(is_model).collect();
    let depth = |entry: &Path| entry.components().count();
    models.sort_by_key(|model| (depth(model), *model));
    models.dedup_by_key(|model| model.parent());
    match models[..] {
        [] if entries.iter().any(|entry| entry.ends_with("model.weights.h5")) => {
            Err(keras_model(".keras file", archive))
        }
        [] => Err(not_a_model("the archive has no saved_model.pb or saved_model.pbtxt", FORMS)),
        [first, second, ..] if depth(first) == depth(second) => {
            let listed = quoted_list(models.iter().map(|model| model.display()));
            Err(not_a_model(format!("the archive holds several models: {listed}"), "unpack it and convert one"))
        }
        [first, ..] => Ok(first.to_owned()),
    }
}

fn read(bytes: &Bytes, file: &Path) -> Result<Contents> {
    refuse_other_formats(bytes, file)?;
    // The tags of the wire format are control characters.
    let is_text = bytes.iter().take(1024).all(|byte| matches!(byte, b'\t'..=b'\r' | b' '..));
    if !is_text {
        return read_binary(bytes);
    }
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    Ok(match text::identify(text, &[GraphDef::schema(), MetaGraphDef::schema(), SavedModel::schema()]) {
        Some(0) => Contents::Graph(text::parse(text, file)?),
        Some(1) => Contents::MetaGraph(text::parse(text, file)?),
        Some(_) => Contents::SavedModel(text::parse(text, file)?),
        None => {
            // A mistake that comes before the first node still deserves its line and column.
            if memchr::memmem::find(text, b"node {").is_some() {
                text::parse::<GraphDef>(text, file)?;
            }
            return Err(not_a_model("this text is not a TensorFlow graph", FORMS));
        }
    })
}

/// The wire format does not name its message, so each is tried in turn.
fn read_binary(bytes: &Bytes) -> Result<Contents> {
    let is_name = |name: &str| !name.is_empty() && !name.contains(char::is_control);
    let is_node = |encoded: &Bytes| {
        NodeDef::new(&mut Default::default(), encoded.clone()).map(|node| is_name(&node.name) && is_name(&node.op))
    };
    let is_graph = |graph: &GraphDef| graph.node.first().is_some_and(|first| is_node(first).unwrap_or(false));
    let graph = match decode(bytes) {
        Ok(graph) if is_graph(&graph) => return Ok(Contents::Graph(graph)),
        other => other,
    };
    let meta = match decode::<MetaGraphDef>(bytes) {
        Ok(meta) if decode(&meta.graph_def).is_ok_and(|graph| is_graph(&graph)) => {
            return Ok(Contents::MetaGraph(meta));
        }
        other => other,
    };
    match (decode::<SavedModel>(bytes), bytes[0]) {
        (Ok(model), _) if model.meta_graphs.iter().any(|meta| !meta.graph_def.is_empty()) => {
            Ok(Contents::SavedModel(model))
        }
        (Err(_), 0x08 | 0x0a) if graph.is_err() && meta.is_err() => Err(damaged()),
        _ => Err(not_a_model("this file is not a TensorFlow graph", FORMS)),
    }
}

/// Tags match as a set. They default to those of the only graph, or else to `serve`. It also gives all the sets.
fn with_tags(mut metas: Vec<MetaGraphDef>, wanted: Option<&[String]>) -> Result<(MetaGraphDef, Vec<String>)> {
    let spell = |tags: &[String]| {
        let tags = tags.iter().filter(|tag| !tag.is_empty());
        join(tags.collect::<std::collections::BTreeSet<_>>(), ",")
    };
    let tags_of = |meta: &MetaGraphDef| spell(meta.meta_info_def.as_ref().map_or(&[], |info| &info.tags));
    let offered: Vec<String> = metas.iter().map(tags_of).collect();
    let wanted = match (wanted, &offered[..]) {
        (Some(tags), _) => spell(tags),
        (None, [only]) => only.clone(),
        (None, _) => "serve".into(),
    };
    match offered.iter().position(|tags| *tags == wanted) {
        Some(at) => Ok((metas.swap_remove(at), offered)),
        None => {
            let error = Diagnostic::new("unknown-tags", format!("no graph in the model has the tags `{wanted}`"));
            let error = error.note(format!("its graphs have the tags {}", quoted_list(&offered)));
            bail!(suggesting(error, &wanted, offered.iter().map(String::as_str)).help("choose one with --tags"))
        }
    }
}
