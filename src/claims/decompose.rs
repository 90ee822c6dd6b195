//! Splits sentences into claims with a chat model.

use std::collections::BTreeSet;

use crate::error::Result;
use crate::record::article::{Article, Claim, Fact, Origin};
use crate::score::{HelperPrompt, Model};
use crate::text::sentences::without_list_marker;

/// Replaces each claim that is a whole sentence. One that the model fails on stays, with a warning.
pub(super) fn decompose(articles: &mut [Article], model: &Model) -> Result<Option<String>> {
    let mut sentences = BTreeSet::new();
    for article in &*articles {
        let predicted = article.statements.iter().flat_map(|statement| &statement.claims);
        let claims = predicted.chain(article.facts().iter().map(|fact| &fact.claim));
        sentences.extend(
            claims.filter(|claim| claim.origin == Origin::Sentence).map(|claim| claim.text.clone()),
        );
    }
    let sentences: Vec<&str> = sentences.iter().map(String::as_str).collect();
    let replies = model.write(HelperPrompt::Decompose, &sentences)?;
    let parts: Vec<Vec<&str>> = replies
        .iter()
        .map(|reply| reply.value().map_or(Vec::new(), |text| claims_in(text)))
        .collect();
    let split = |claim: &Claim| match sentences.binary_search(&claim.text.as_str()) {
        Ok(at) if claim.origin == Origin::Sentence && !parts[at].is_empty() => {
            parts[at].iter().map(|text| Claim::new(text, Origin::Model)).collect()
        }
        _ => vec![claim.clone()],
    };
    for article in articles {
        for statement in &mut article.statements {
            statement.claims = statement.claims.iter().flat_map(split).collect();
        }
        if let Some(reference) = &mut article.reference {
            let facts = reference.facts.iter().flat_map(|fact| {
                split(&fact.claim).into_iter().map(|claim| Fact { claim, ..fact.clone() })
            });
            reference.facts = facts.collect();
        }
    }
    let (failed, all) = (parts.iter().filter(|claims| claims.is_empty()).count(), parts.len());
    Ok((failed > 0).then(|| {
        format!("The decomposer gave no claims for {failed} of {all} sentences; each stands as one claim.")
    }))
}

/// The distinct lines of a reply, less any that introduces the list.
fn claims_in(reply: &str) -> Vec<&str> {
    let mut claims = Vec::new();
    for line in reply.lines().map(|line| without_list_marker(line).trim()) {
        if line.chars().any(char::is_alphanumeric)
            && !line.ends_with(':')
            && !claims.contains(&line)
        {
            claims.push(line);
        }
    }
    claims
}

#[test]
fn a_reply_is_read_as_a_list_however_it_is_marked() {
    let reply = "The claims are:\n- It sank.\n\n2. It was red.\n* It sank.\n---\n40 people swam.";
    assert_eq!(claims_in(reply), ["It sank.", "It was red.", "40 people swam."]);
}
