"""Dependency trees and sentences, from a score for every pair of words in a sentence."""
