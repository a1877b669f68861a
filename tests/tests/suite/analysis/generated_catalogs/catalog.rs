//! Makes random changes to the database's objects, and repairs what they break.

use std::collections::BTreeMap;

use rand::Rng;
use rand::seq::IteratorRandom;
use stampede_tests::{Cluster, Session};

use super::Server;
use super::grammar::{Generator, SCHEMAS};
use super::history::Log;
use super::objects::{FAMILIES, FIXTURES, Family, ROLE_CHANGES, SCHEMA_CHANGES};

/// The schema and name of each object, leaving out the overloads for `smallint`.
const OBJECTS: &str = "
    SELECT schema::regnamespace::text, name FROM (
        SELECT oid, relnamespace, relname FROM pg_class
        UNION ALL SELECT oid, pronamespace, proname FROM pg_proc WHERE proargtypes[0] = 'int'::regtype
        UNION ALL SELECT oid, typnamespace, typname FROM pg_type WHERE typtype IN ('d', 'e')
        UNION ALL SELECT oid, oprnamespace, oprname FROM pg_operator
        UNION ALL SELECT oid, cfgnamespace, cfgname FROM pg_ts_config
        UNION ALL SELECT oid, dictnamespace, dictname FROM pg_ts_dict
    ) objects (oid, schema, name) WHERE oid >= 16384 ORDER BY 1, 2";

/// These suit every family. `{sibling}` is another of its names, and `{here}` is the object's schema.
const COMMON_CHANGES: &[&str] = &[
    "DROP {object} CASCADE",
    "DROP {object} CASCADE; {definition}",
    "ALTER {object} OWNER TO {owner}",
    "ALTER {object} SET SCHEMA {schema}",
    "ALTER {object} SET SCHEMA spare; ALTER {keyword} base.{name}{signature} SET SCHEMA {here};
     ALTER {keyword} spare.{name}{signature} SET SCHEMA base",
    "ALTER {object} RENAME TO {sibling}",
    "ALTER {object} RENAME TO swapped; ALTER {keyword} {here}.{sibling}{signature} RENAME TO {name};
     ALTER {keyword} {here}.swapped{signature} RENAME TO {sibling}",
];

pub struct Catalog {
    /// It never calls the cache, so without preloading it changes things with the library not loaded.
    migrator: Session,
    server: Server,
    has_perl: bool,
    generator: Generator,
    log: Log,
    /// The statements that made each object what it is, by name and schema. They only serve to aim changes
    /// at what a query may use, so it does no harm that they do not follow a rename.
    sources: BTreeMap<(&'static str, String), String>,
}

impl Catalog {
    pub fn create(cluster: &Cluster, server: Server, seed: u64, log: Log) -> Self {
        let mut migrator = cluster.connect();
        migrator.run("SET check_function_bodies = off; SET client_min_messages = error");
        migrator.run(include_str!("setup.sql"));
        let has_perl = migrator.holds("SELECT EXISTS (SELECT FROM pg_language WHERE lanname = 'plperl')");
        let generator = Generator::new(seed);
        let mut this = Self { migrator, server, has_perl, generator, log, sources: BTreeMap::new() };
        this.repair();
        for family in FAMILIES {
            for name in family.names {
                for schema in SCHEMAS {
                    if this.generator.chance(0.5) {
                        this.apply(family, name, schema, "{definition}");
                    }
                }
            }
        }
        this
    }

    /// Makes one change, most often to something that the query may use under the search path.
    pub fn change(&mut self, query: &str, search_path: &str) {
        let search_path = search_path.replace("$user", "alice keeper");
        let schemas: Vec<_> = SCHEMAS.iter().copied().filter(|schema| search_path.contains(schema)).collect();
        // A change may not suit the object as it is now, and then fails without effect.
        while !self.try_change(query, &schemas) {}
    }

    pub fn change_roles(&mut self) {
        while !self.try_one_of(ROLE_CHANGES) {}
    }

    /// Puts missing objects back in `base` and lifts restrictions. Returns whether there were any.
    pub fn repair(&mut self) -> bool {
        let mut has_repaired = false;
        for template in self.migrator.rows(include_str!("repairs.sql")).concat() {
            has_repaired |= self.try_one_of(&[&template]);
        }
        let objects = self.migrator.rows(OBJECTS);
        for family in FAMILIES {
            for name in family.names.iter().filter(|name| !objects.iter().any(|object| *object == ["base", name])) {
                has_repaired |= self.apply(family, name, "base", "{definition}");
            }
        }
        has_repaired
    }

    fn try_change(&mut self, query: &str, schemas: &[&str]) -> bool {
        let Some(mention) = self.aim(query, schemas).filter(|_| self.generator.chance(0.92)) else {
            return self.try_one_of(SCHEMA_CHANGES);
        };
        if let Some(fixture) = FIXTURES.iter().find(|fixture| fixture.mention == mention) {
            let template = self.generator.pick(fixture.changes);
            let statement = self.generator.expand(template, &[("this", fixture.name)]);
            self.sources.insert((mention, "fixed".into()), statement.clone());
            return self.attempt(&statement);
        }
        let family = FAMILIES.iter().find(|family| family.names.contains(&mention)).expect("a family");
        let schemas = if self.generator.chance(0.8) { schemas } else { SCHEMAS };
        let schema = self.generator.pick(schemas);
        self.try_change_object(family, mention, schema)
    }

    fn try_one_of(&mut self, templates: &[&str]) -> bool {
        let template = self.generator.pick(templates);
        let statement = self.generator.expand(template, &[]);
        self.attempt(&statement)
    }

    fn try_change_object(&mut self, family: &Family, name: &'static str, schema: &str) -> bool {
        let may_write = self.server == Server::Preloaded || family.symbol == "members";
        let templates = match self.generator.random.random_range(0..10) {
            0..6 if may_write && !family.writes.is_empty() && self.generator.chance(0.7) => family.writes,
            // This replaces the object, or shadows a namesake.
            0..4 => &["{definition}"],
            4..7 if !family.alterations.is_empty() => family.alterations,
            _ => COMMON_CHANGES,
        };
        let template = self.generator.pick(templates);
        self.apply(family, name, schema, template)
    }

    fn apply(&mut self, family: &Family, name: &'static str, schema: &str, template: &str) -> bool {
        let is_perl = self.has_perl && !family.perl_definitions.is_empty() && self.generator.chance(0.15);
        let bindings = [
            ("definition", *self.generator.pick(if is_perl { family.perl_definitions } else { family.definitions })),
            ("sibling", *family.names.iter().find(|other| **other != name).unwrap_or(&name)),
            ("object", "{keyword} {this}{signature}"),
            ("this", "{here}.{name}"),
            ("keyword", family.keyword),
            ("signature", family.signature),
            ("body", family.body),
            ("here", schema),
            ("name", name),
        ];
        let statement = self.generator.expand(template, &bindings);
        let has_succeeded = self.attempt(&statement);
        if has_succeeded {
            let source = self.sources.entry((name, schema.into())).or_default();
            if template.contains("{definition}") {
                source.clear();
            }
            *source += &statement;
        }
        has_succeeded
    }

    /// The search path decides what views, policies and `BEGIN ATOMIC` bodies are bound to.
    fn attempt(&mut self, statement: &str) -> bool {
        let statement = self.generator.expand("SET LOCAL search_path = {path}; ", &[]) + " " + statement;
        let Err(failure) = self.migrator.try_rows(&statement) else {
            self.log.record("migrator", &statement);
            return true;
        };
        // Asking for the report panics if the connection was lost.
        failure.report();
        false
    }

    /// Follows names at random from a query or a definition to something that it may use.
    fn aim(&mut self, text: &str, schemas: &[&str]) -> Option<&'static str> {
        let names = FAMILIES.iter().flat_map(|family| family.names.iter().copied());
        let all = names.chain(FIXTURES.iter().map(|fixture| fixture.mention));
        let mention = all.filter(|mention| text.contains(mention)).choose(&mut self.generator.random)?;
        let is_visible = |schema: &str| schema == "fixed" || schemas.contains(&schema);
        let sources = self.sources.iter().filter(|((name, schema), _)| *name == mention && is_visible(schema));
        let source = sources.choose(&mut self.generator.random).map(|(_, source)| source.replace(mention, ""));
        let deeper = source.filter(|_| self.generator.chance(0.6)).and_then(|source| self.aim(&source, schemas));
        deeper.or(Some(mention))
    }
}
