//! What list commands share: the common filters, and paging.

use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::params::Params;
use crate::state::Settings;
use crate::world::same_name;

const UNLIMITED: i64 = -1;

pub(super) struct Listing<'a> {
    id: Option<String>,
    name: Option<&'a str>,
    keyword: Option<&'a str>,
    page: Option<i64>,
    page_size: Option<i64>,
}

impl<'a> Listing<'a> {
    /// `name_param` is the exact filter on names, if the command has one; `known` recognises the UUIDs of the
    /// listed kind.
    pub fn read(params: &'a Params, name_param: Option<&str>, known: impl Fn(&str) -> bool) -> Result<Self> {
        let listing = Self {
            id: params.entity("id", |id| known(id).then(|| id.to_owned()))?,
            name: name_param.map(|name| params.text(name)).transpose()?.flatten(),
            keyword: params.text("keyword")?,
            page: params.number("page")?,
            page_size: params.number("pagesize")?,
        };
        let (missing, given) = match (listing.page, listing.page_size) {
            (None, Some(size)) if size != UNLIMITED => ("page", "pagesize"),
            (Some(_), None) => ("pagesize", "page"),
            _ => return Ok(listing),
        };
        Err(ApiError::new(431, format!(r#""{missing}" parameter is required when "{given}" is specified"#)))
    }

    pub fn by_id(&self) -> bool {
        self.id.is_some()
    }

    pub fn matches(&self, id: &str, name: &str) -> bool {
        self.id.as_ref().is_none_or(|wanted| wanted == id)
            && self.name.is_none_or(|wanted| same_name(wanted, name))
            && self.keyword.is_none_or(|keyword| name.to_lowercase().contains(&keyword.to_lowercase()))
    }

    pub fn reply(&self, settings: &Settings, key: &str, rows: impl Iterator<Item = Value>) -> Result<Value> {
        let size = self.size(settings.max_page_size)?;
        let earlier_pages = self.page.and_then(|page| usize::try_from(page.max(1) - 1).ok()).unwrap_or(0);
        let rows: Vec<Value> = rows.collect();
        let count = Some(rows.len()).filter(|count| *count > 0);
        let page: Vec<Value> = rows.into_iter().skip(earlier_pages.saturating_mul(size)).take(size).collect();
        Ok(json!({"count": count, key: Some(page).filter(|page| !page.is_empty())}))
    }

    fn size(&self, max: usize) -> Result<usize> {
        match self.page_size.map(usize::try_from) {
            None => Ok(max),
            Some(Ok(size)) if size <= max => Ok(size),
            Some(Ok(_)) => {
                Err(ApiError::invalid(format!("Page size can't exceed max allowed page size value: {max}")))
            }
            Some(Err(_)) if self.page.is_none() => Ok(usize::MAX),
            Some(Err(_)) => {
                Err(ApiError::invalid("Can't specify page parameter when pagesize is -1 (Unlimited)"))
            }
        }
    }
}
