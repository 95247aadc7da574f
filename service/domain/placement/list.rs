//! What one member is open to.

use std::{fmt, str::FromStr};

use super::objects::Reference;
use crate::domain::{
    roles::is_platform_namespace,
    targets::{self, glob::Glob},
    text::quoted,
};

/// Kinds that have no namespace, whatever a manifest or a selector says. Any other is told by its empty namespace.
const WITHOUT_NAMESPACE: [(&str, &str); 14] = [
    ("", "Node"),
    ("", "PersistentVolume"),
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"),
    ("admissionregistration.k8s.io", "ValidatingAdmissionPolicy"),
    ("admissionregistration.k8s.io", "ValidatingAdmissionPolicyBinding"),
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("apiregistration.k8s.io", "APIService"),
    ("networking.k8s.io", "IngressClass"),
    ("node.k8s.io", "RuntimeClass"),
    ("rbac.authorization.k8s.io", "ClusterRole"),
    ("rbac.authorization.k8s.io", "ClusterRoleBinding"),
    ("scheduling.k8s.io", "PriorityClass"),
    ("storage.k8s.io", "StorageClass"),
];

/// A member's `namespaces` and `clusterScoped`.
#[derive(Clone, Debug)]
pub struct List {
    pub namespaces: Vec<Glob>,
    pub cluster_scoped: Vec<Kind>,
    /// What is closed is reported, and let through.
    pub audit_only: bool,
}

/// An entry of `clusterScoped`: `Kind[.group][/name]`.
#[derive(Clone, Debug)]
pub struct Kind {
    pub kind: String,
    pub group: String,
    pub name: Option<Glob>,
}

/// What an object counts as. A Namespace object counts as the namespace that it makes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject<'a> {
    Namespace(&'a str),
    ClusterScoped { group: &'a str, kind: &'a str, name: &'a str },
}

/// Why an object may not go to a member.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Closed<'a> {
    To(Subject<'a>),
    /// A binding in this namespace places an object that has none. A tenant's override can turn its ConfigMap into
    /// anything, and `clusterScoped` is not meant for tenants.
    Escapes(&'a str),
}

impl List {
    pub fn new(namespaces: &[String], cluster_scoped: &[String], audit_only: bool) -> Result<Self, String> {
        let namespace = |text: &String| match targets::check_namespace(&text.replace('*', "x")) {
            Ok(()) => Ok(Glob::new(text)),
            Err(_) => Err(format!(
                "{} is not a namespace: use lower-case letters, digits, inner dashes and *, like team-a or ml-*",
                quoted(text)
            )),
        };
        Ok(Self {
            namespaces: namespaces.iter().map(namespace).collect::<Result<_, _>>()?,
            cluster_scoped: cluster_scoped.iter().map(|text| text.parse()).collect::<Result<_, _>>()?,
            audit_only,
        })
    }

    /// `namespaces` and `clusterScoped`, as the config has them.
    pub fn as_written(&self) -> (Vec<String>, Vec<String>) {
        let namespaces = self.namespaces.iter().map(Glob::to_string).collect();
        (namespaces, self.cluster_scoped.iter().map(Kind::to_string).collect())
    }

    pub fn opens(&self, subject: Subject<'_>) -> bool {
        match subject {
            Subject::Namespace(name) => self.namespaces.iter().any(|pattern| match pattern.literal() {
                Some(literal) => literal == name,
                // As in a target's pattern, a wildcard never matches a namespace of the platform.
                // A manifest's namespace is free text, which `ml-*` would match even as `ml-x/../kube-system`.
                None => pattern.matches(name) && targets::check_namespace(name).is_ok() && !is_platform_namespace(name),
            }),
            Subject::ClusterScoped { group, kind, name } => {
                self.of_kind(group, kind).any(|listed| listed.name.as_ref().is_none_or(|pattern| pattern.matches(name)))
            }
        }
    }

    /// `origin` is the namespace of the binding that places the object. It must be open too, or an override of
    /// `metadata.namespace` would let any tenant write into an open namespace.
    pub fn check<'a>(&self, origin: Option<&'a str>, object: &'a Reference) -> Result<(), Closed<'a>> {
        let subject = Subject::of(object);
        if let Some(origin) = origin {
            if !self.opens(Subject::Namespace(origin)) {
                return Err(Closed::To(Subject::Namespace(origin)));
            }
            if object.is_namespace() || matches!(subject, Subject::ClusterScoped { .. }) {
                return Err(Closed::Escapes(origin));
            }
        }
        if self.opens(subject) { Ok(()) } else { Err(Closed::To(subject)) }
    }

    pub(super) fn of_kind(&self, group: &str, kind: &str) -> impl Iterator<Item = &Kind> {
        self.cluster_scoped.iter().filter(move |listed| listed.group == group && listed.kind == kind)
    }
}

impl<'a> Subject<'a> {
    pub fn of(object: &'a Reference) -> Self {
        if object.is_namespace() {
            Self::Namespace(&object.name)
        } else if object.namespace.is_empty() || has_no_namespace(object) {
            Self::ClusterScoped { group: object.group(), kind: &object.kind, name: &object.name }
        } else {
            Self::Namespace(&object.namespace)
        }
    }
}

impl Closed<'_> {
    pub fn reason(&self, member: &str) -> String {
        match self {
            Self::To(subject @ Subject::Namespace(_)) => {
                format!("the member {member} is closed to {subject}, which is not among its `namespaces`")
            }
            Self::To(subject) => {
                format!("the member {member} is closed to {subject}, which is not among its `clusterScoped`")
            }
            Self::Escapes(origin) => format!(
                "the member {member} takes no cluster-scoped object from the namespace {}: only a \
                 ClusterPropagationPolicy may place one",
                quoted(origin)
            ),
        }
    }
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Namespace(name) => write!(f, "the namespace {}", quoted(name)),
            Self::ClusterScoped { group, kind, name } => {
                let after =
                    |mark: &str, part: &str| if part.is_empty() { String::new() } else { [mark, part].concat() };
                write!(f, "the cluster-scoped {}", quoted(&[kind, &after(".", group), &after("/", name)].concat()))
            }
        }
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (qualified, name) = text.split_once('/').map_or((text, None), |(before, name)| (before, Some(name)));
        let (kind, group) = qualified.split_once('.').unwrap_or((qualified, ""));
        let is_valid = kind.starts_with(|c: char| c.is_ascii_uppercase())
            && kind.chars().all(|c| c.is_ascii_alphanumeric())
            && (kind == qualified || group.split('.').all(|label| targets::check_namespace(label).is_ok()))
            && name.is_none_or(|name| !name.is_empty() && name.chars().all(|c| c.is_ascii_graphic() && c != '/'));
        if !is_valid {
            return Err(format!(
                "{} is not a kind: write Kind.group or Kind.group/name, like PriorityClass.scheduling.k8s.io/batch-*",
                quoted(text)
            ));
        }
        if (group, kind) == ("", "Namespace") {
            return Err("a Namespace goes to a member whose `namespaces` has its name: list it there".to_owned());
        }
        if group.is_empty()
            && let Some((group, _)) =
                WITHOUT_NAMESPACE.iter().find(|(group, known)| *known == kind && !group.is_empty())
        {
            return Err(format!("{} needs its API group: write {kind}.{group}", quoted(text)));
        }
        Ok(Self { kind: kind.to_owned(), group: group.to_owned(), name: name.map(Glob::new) })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.kind, if self.group.is_empty() { "" } else { "." }, self.group)?;
        self.name.iter().try_for_each(|name| write!(f, "/{name}"))
    }
}

pub(super) fn has_no_namespace(object: &Reference) -> bool {
    WITHOUT_NAMESPACE.contains(&(object.group(), object.kind.as_str()))
}
