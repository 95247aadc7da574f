-- The role of `brevet serve --verify-only`. Run this in Brevet's database, as a user that may create roles and is a
-- member of the role `brevet`, which the full servers use. Then set its password: \password brevet_verifier
CREATE ROLE brevet_verifier LOGIN;
GRANT USAGE ON SCHEMA public TO brevet_verifier;
GRANT SELECT ON ALL TABLES IN SCHEMA public TO brevet_verifier;
-- For the tables that the servers have yet to make, at their first start or in an upgrade.
-- The inventory of tokens shows this role no row, whatever it is granted to read.
ALTER DEFAULT PRIVILEGES FOR ROLE brevet IN SCHEMA public GRANT SELECT ON TABLES TO brevet_verifier;
