//! Who holds each page of the KV cache, and which prefix a full page stands for.

use std::collections::{BTreeMap, HashMap};

use crate::types::{AdapterId, PAGE_TOKENS, PageId, TokenId};

/// How many idle pages stay cached when an untouched page could be used in their place. Unless the cache is resident, a
/// page takes memory only once it is touched. So these bound how far a long backlog can grow the process beyond what
/// its running requests need. Pages that a sequel is expected to want are exempt.
const IDLE_UNSHARED_MAX: usize = 64;
const IDLE_SHARED_MAX: usize = 256;

/// Names the tokens from the start of a sequence to the end of one of its pages. A name is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PrefixId(u64);

/// What a full page holds. Keys and values depend on the adapter and on all earlier tokens, so those are part of it.
/// Look-ups compare the tokens themselves, so no two prefixes can be mistaken for each other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Content {
    pub adapter: Option<AdapterId>,
    pub after: Option<PrefixId>,
    pub tokens: [TokenId; PAGE_TOKENS],
}

#[derive(Default)]
struct Page {
    holders: u32,
    published: Option<Content>,
    /// Whether it has been found in the cache, which makes it likely to be wanted again.
    shared: bool,
    /// Whether the last sequence to hold it is expected to be continued.
    awaits_sequel: bool,
    /// Its key among the idle pages, while it is one.
    released_at: u64,
}

pub struct PagePool {
    capacity: usize,
    resident: bool,
    /// The pages touched so far.
    pages: Vec<Page>,
    held: usize,
    /// Touched pages that hold nothing of use.
    free: Vec<PageId>,
    /// Published pages that nobody holds, longest idle first.
    idle_unshared: BTreeMap<u64, PageId>,
    idle_shared: BTreeMap<u64, PageId>,
    idle_awaiting: BTreeMap<u64, PageId>,
    published: HashMap<Content, (PageId, PrefixId)>,
    /// Counts events, to order releases and to name prefixes.
    ticks: u64,
}

impl PagePool {
    pub fn new(capacity: usize, resident: bool) -> Self {
        Self {
            capacity,
            resident,
            pages: Vec::new(),
            held: 0,
            free: Vec::new(),
            idle_unshared: BTreeMap::new(),
            idle_shared: BTreeMap::new(),
            idle_awaiting: BTreeMap::new(),
            published: HashMap::new(),
            ticks: 0,
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn held(&self) -> usize {
        self.held
    }

    pub fn available(&self) -> usize {
        self.capacity - self.held
    }

    pub fn is_held(&self, id: PageId) -> bool {
        self.pages[id.0 as usize].holders > 0
    }

    /// Takes a page to write to, unless all are held.
    pub fn allocate(&mut self) -> Option<PageId> {
        let id = self
            .free
            .pop()
            .or_else(|| if self.resident { None } else { self.evict_surplus() })
            .or_else(|| self.touch())
            .or_else(|| self.evict_any())?;
        *self.page(id) = Page { holders: 1, ..Page::default() };
        self.held += 1;
        Some(id)
    }

    pub fn find(&self, content: &Content) -> Option<(PageId, PrefixId)> {
        self.published.get(content).copied()
    }

    /// Takes a hold on a page that [`Self::find`] gave.
    pub fn share(&mut self, id: PageId) {
        let Page { holders, released_at, .. } = *self.page(id);
        if holders == 0 {
            self.idle(id).remove(&released_at);
            self.held += 1;
        }
        let page = self.page(id);
        page.holders += 1;
        page.shared = true;
    }

    pub fn release(&mut self, id: PageId, awaits_sequel: bool) {
        let now = self.tick();
        let page = self.page(id);
        page.holders -= 1;
        (page.released_at, page.awaits_sequel) = (now, awaits_sequel);
        match *page {
            Page { holders: 1.., .. } => return,
            Page { published: None, .. } => self.free.push(id),
            Page { .. } => _ = self.idle(id).insert(now, id),
        }
        self.held -= 1;
    }

    /// Offers a page to later sequences, unless another already has the same content. Either way, names its prefix.
    pub fn publish(&mut self, id: PageId, content: Content) -> PrefixId {
        if let Some((_, prefix)) = self.find(&content) {
            return prefix;
        }
        let prefix = PrefixId(self.tick());
        self.published.insert(content, (id, prefix));
        self.page(id).published = Some(content);
        prefix
    }

    /// Withdraws a page's offer, if it made one. The page must not be idle.
    pub fn unpublish(&mut self, id: PageId) {
        if let Some(content) = self.page(id).published.take() {
            self.published.remove(&content);
        }
    }

    /// Takes the longest idle page from the first kind that has more than it may keep.
    fn evict_surplus(&mut self) -> Option<PageId> {
        let kinds = [(&self.idle_unshared, IDLE_UNSHARED_MAX), (&self.idle_shared, IDLE_SHARED_MAX)];
        let (idle, _) = kinds.into_iter().find(|(idle, kept)| idle.len() > *kept)?;
        let (_, &id) = idle.first_key_value()?;
        Some(self.evict(id))
    }

    /// Takes the longest idle page of those that nobody is likely to want, or else of the others.
    fn evict_any(&mut self) -> Option<PageId> {
        let wanted = [&self.idle_shared, &self.idle_awaiting].into_iter().filter_map(BTreeMap::first_key_value);
        let (_, &id) = self.idle_unshared.first_key_value().or_else(|| wanted.min_by_key(|&(&since, _)| since))?;
        Some(self.evict(id))
    }

    fn evict(&mut self, id: PageId) -> PageId {
        let released_at = self.page(id).released_at;
        self.idle(id).remove(&released_at);
        self.unpublish(id);
        id
    }

    fn touch(&mut self) -> Option<PageId> {
        (self.pages.len() < self.capacity).then(|| {
            self.pages.push(Page::default());
            PageId(self.pages.len() as u32 - 1)
        })
    }

    fn page(&mut self, id: PageId) -> &mut Page {
        &mut self.pages[id.0 as usize]
    }

    /// The idle pages of this one's kind.
    fn idle(&mut self, id: PageId) -> &mut BTreeMap<u64, PageId> {
        match *self.page(id) {
            Page { awaits_sequel: true, .. } => &mut self.idle_awaiting,
            Page { shared: true, .. } => &mut self.idle_shared,
            Page { .. } => &mut self.idle_unshared,
        }
    }

    fn tick(&mut self) -> u64 {
        self.ticks += 1;
        self.ticks
    }
}
