-- The seconds that workers computed for each study. Trials that shared a pass count it once.
SELECT study_name,
       COUNT(*) AS passes,
       SUM(CAST(spent.value_json AS DOUBLE PRECISION)) AS seconds
FROM studies
JOIN trials USING (study_id)
JOIN trial_user_attributes AS spent ON spent.trial_id = trials.trial_id AND spent.key = 'seconds'
LEFT JOIN trial_user_attributes AS shared
       ON shared.trial_id = trials.trial_id AND shared.key = 'shared_pass'
WHERE (shared.value_json IS NULL OR shared.value_json = CAST(number AS TEXT))
  AND study_id IN (SELECT study_id FROM study_user_attributes WHERE key = 'tuner_format')
GROUP BY study_name
ORDER BY study_name;
