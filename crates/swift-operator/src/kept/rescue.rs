//! Saves an object that the garbage collector has begun to delete.
//!
//! A deletion cannot be undone, so the object is made again once it has gone. A spare copy covers the time in between,
//! and is the record from which any later pass can finish the job.

use anyhow::{Result, bail};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use reconcile_core::{Object, Outcome, Pass};
use serde_json::{Value, json};

use super::objects::{Namespaced, post, title};

/// On a spare copy, the name of the original.
const COPY_OF: &str = "swift.openstack.org/copy-of";

pub fn original_of(spare: &impl ResourceExt) -> Option<&str> {
    let original = spare.annotations().get(COPY_OF)?;
    (spare.name_any() == spare_name(original)).then_some(original)
}

/// Call it before the original's finalizer is removed.
pub async fn make_spare<K: Object, T: Namespaced>(pass: &mut Pass<K>, original: &T) -> Result<()> {
    let name = spare_name(&original.name_any());
    if let Some(found) = pass.get::<T>(&name).await? {
        if original_of(&found).is_none() {
            let message = format!(
                "{} is being deleted, and the name for its spare copy is taken; rename {}",
                title(original),
                title(&found)
            );
            bail!(Outcome::stalled("NameTaken", message));
        }
        if contents(&found) == contents(original) {
            return Ok(());
        }
        pass.delete(&found).await?;
    }
    let mut spare = copy(original, name);
    spare.annotations_mut().insert(COPY_OF.to_owned(), original.name_any());
    create_unless_needless(pass, &spare).await
}

/// Makes the original again if it has gone, and then removes the spare copy. Returns whether there was one.
pub async fn finish<K: Object, T: Namespaced>(pass: &mut Pass<K>, name: &str) -> Result<bool> {
    let spare = pass.get::<T>(&spare_name(name)).await?;
    let Some(spare) = spare.filter(|it| original_of(it).is_some()) else { return Ok(false) };
    let mut original = pass.get::<T>(name).await?;
    if original.is_none() {
        let mut restored = copy(&spare, name.to_owned());
        restored.annotations_mut().remove(COPY_OF);
        create_unless_needless(pass, &restored).await?;
        original = pass.get::<T>(name).await?;
    }
    let is_safe = |it: T| it.meta().deletion_timestamp.is_none() && contents(&it) == contents(&spare);
    if original.is_some_and(is_safe) {
        pass.delete(&spare).await?;
    }
    Ok(true)
}

async fn create_unless_needless<K: Object, T: Namespaced>(pass: &mut Pass<K>, object: &T) -> Result<()> {
    let Err(error) = post(pass, object).await else { return Ok(()) };
    match error.downcast_ref() {
        // Another controller has just made it, or the namespace is being deleted.
        Some(kube::Error::Api(status))
            if status.code == 409 || status.message.contains("being terminated") =>
        {
            Ok(())
        }
        _ => Err(error),
    }
}

fn spare_name(original: &str) -> String {
    format!("{original}-rescued")
}

fn copy<T: Namespaced>(object: &T, name: String) -> T {
    let ObjectMeta { labels, annotations, .. } = object.meta().clone();
    let mut copy = object.clone();
    *copy.meta_mut() = ObjectMeta { name: Some(name), labels, annotations, ..Default::default() };
    copy
}

fn contents<T: Namespaced>(object: &T) -> Value {
    let mut value = json!(object);
    value["metadata"].take();
    value
}
